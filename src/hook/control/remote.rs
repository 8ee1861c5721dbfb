//! Recording for `yrs attach` and `yrs top`, which the program never learns of.
//!
//! A remote subscriber joins a running program, so it is given the calls that are open and the threads that
//! are blocked. Its subscription counts as the oldest, since every open call is then under it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use yrs_recorder::ledger::{Reading, SubscriberId};
use yrs_recorder::{RunningFrame, SubscriptionId, Wanted, next_serial};
use yrs_system::clock::SystemClocks;
use yrs_system::linux::process::Process;

use super::subscriptions::{self, new_subscription};
use crate::hook::attribution::{Active, UNNAMED_STACK, names, threads};
use crate::hook::cpython::others::{OtherFrame, OtherThread, StoppedWorld};
use crate::hook::cpython::remote::Wait;
use crate::hook::cpython::{Access, Fallible, State};
use crate::hook::events::learning;
use crate::hook::sources::blocking;
use crate::hook::state::{Store, Thread, engine};
use crate::hook::tables::{HookKind, Options, PROGRAM, SubscriberKind, Subscription, Traits};

/// What a remote subscriber may choose.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wishes {
    pub budget: Option<f64>,
    pub is_light: bool,
    pub records_operations: bool,
    pub finds_requests: bool,
}

/// What `yrs run --paused` was asked to record.
static PAUSED_RUN_OPTIONS: OnceLock<Options> = OnceLock::new();
/// The subscriber of `yrs run --paused`, if it records whenever a remote subscriber does. `PROGRAM` means none.
static SAVING_SUBSCRIBER: AtomicU64 = AtomicU64::new(PROGRAM);

/// The addresses that threads were found waiting on. Only the holder of the control lock uses this, so if a
/// fork has left it locked it is skipped.
static WATCHED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn watch_only(addresses: Vec<usize>) {
    let Some(mut watched) = WATCHED.try_lock() else { return };
    blocking::watch(&addresses, true);
    blocking::watch(&std::mem::replace(&mut *watched, addresses), false);
}

/// Polls the kernel, since nothing reports that a presumed sleep or wait has timed out. Needs no GIL.
pub fn end_presumed_waits_that_are_over() -> Option<()> {
    let presumed = |thread: Arc<Thread>| {
        let waits = thread.waits.clone()?;
        Some((waits.present_wait().filter(|it| it.is_presumed)?, waits))
    };
    let presumed: Vec<_> = engine().store()?.threads().into_iter().filter_map(presumed).collect();
    let process = (!presumed.is_empty()).then(Process::own)?.ok()?;
    let ids = process.threads();
    for (wait, waits) in presumed {
        let now = ids.get(&waits.native_id).and_then(|&id| Wait::of(&process, id));
        if now.is_none_or(|it| (it.cause, it.address) != (wait.cause, wait.address)) {
            waits.presume(None, None);
        }
    }
    Some(())
}

pub fn set_options(options: Options) {
    let _ = PAUSED_RUN_OPTIONS.set(options);
}

pub fn set_saving_subscriber(subscriber: Option<SubscriberId>) {
    SAVING_SUBSCRIBER.store(subscriber.unwrap_or(PROGRAM), Relaxed);
}

fn is_companion(subscription: &Subscription) -> bool {
    subscription.subscriber != PROGRAM && subscription.subscriber == SAVING_SUBSCRIBER.load(Relaxed)
}

pub fn all() -> Vec<SubscriberId> {
    let settings = engine().settings();
    let remote = settings.subscriptions.iter().filter(|it| it.kind == SubscriberKind::Remote);
    remote.map(|it| it.subscriber).collect()
}

fn subscription_ids() -> Vec<SubscriptionId> {
    engine().settings().subscriptions.iter().map(|subscription| subscription.id).collect()
}

/// Starts recording for a new remote subscriber. `find_waits` says what threads are blocked in, by the
/// system's ids. It may run no Python code.
pub fn subscribe(
    py: Python<'_>,
    wishes: Wishes,
    find_waits: impl FnOnce() -> FxHashMap<u32, Wait>,
) -> Fallible<SubscriberId> {
    let (subscriber, _control) = (next_serial(), engine().control(py));
    let mut options = PAUSED_RUN_OPTIONS.get().cloned().unwrap_or_default();
    options.budget = wishes.budget.or(options.budget);
    options.is_light = (options.is_light || wishes.is_light) && options.budget.is_none();
    options.skips_operations |= !wishes.records_operations;
    options.finds_requests = wishes.finds_requests
        && PAUSED_RUN_OPTIONS.get().is_none_or(|it| it.finds_requests)
        && options.can_find_requests();
    if let Some(running) = &engine().settings().running {
        (options.limits, options.hook) = (running.limits, running.hook);
    }
    let before = subscription_ids();
    subscriptions::begin(py, &options, |subscriptions| {
        let new = |subscriber, kind| new_subscription(subscriber, options.clone(), kind);
        let saving = SAVING_SUBSCRIBER.load(Relaxed);
        let adds_companion = saving != PROGRAM && !subscriptions.iter().any(is_companion);
        subscriptions.insert(0, new(subscriber, SubscriberKind::Remote));
        if adds_companion {
            subscriptions.insert(1, new(saving, SubscriberKind::Command));
        }
        Ok(())
    })?;
    let added: Vec<_> = subscription_ids().into_iter().filter(|id| !before.contains(id)).collect();
    if let Some(store) = engine().store() {
        take_over(State::of(py), &store, &added, find_waits);
    }
    Ok(subscriber)
}

/// Gives a burst that has just begun by the clock the calls that are open.
pub fn take_over_for_burst(py: Python<'_>) {
    if let Some(store) = engine().store() {
        take_over(State::of(py), &store, &subscription_ids(), FxHashMap::default);
    }
}

/// Throws away what a remote subscriber has so far.
pub fn discard_so_far(py: Python<'_>, subscriber: SubscriberId) {
    if let Some(store) = engine().store() {
        let _ = store.read(Access::Attached(py), subscriber, &Wanted::All, Reading::Take);
    }
}

/// Stops recording for a remote subscriber, whose account stays.
pub fn unsubscribe(py: Python<'_>, subscriber: SubscriberId) -> Fallible<()> {
    let _control = engine().control(py);
    let has_others = all().iter().any(|&it| it != subscriber);
    subscriptions::change(py, |subscriptions| {
        subscriptions.retain(|it| it.subscriber != subscriber && (has_others || !is_companion(it)));
        Ok(())
    })?;
    if !has_others {
        watch_only(Vec::new());
    }
    if let Some(store) = engine().store() {
        let live = subscription_ids();
        store.for_each_recorder(py, |_, recorder, now| {
            recorder.end_takeover(&live, has_others, now)
        });
    }
    Ok(())
}

/// Stops recording for a remote subscriber, and throws its work away.
pub fn remove(py: Python<'_>, subscriber: SubscriberId) -> Fallible<()> {
    unsubscribe(py, subscriber).and_then(|()| subscriptions::close(py, subscriber))
}

fn take_over(
    state: State<'_>,
    store: &Store,
    added: &[SubscriptionId],
    find_waits: impl FnOnce() -> FxHashMap<u32, Wait>,
) {
    let (py, settings) = (state.py, engine().settings());
    let Some(options) = settings.running.clone() else { return };
    // Learning about code can run Python, so the stacks are read again afterwards.
    let others = StoppedWorld::new(py).others();
    for other in others {
        let (thread, tables) = (threads::record_of(other.ids), store.tables.clone());
        let active =
            Active { thread, tables, settings: settings.clone(), options: options.clone() };
        for frame in &other.frames {
            learning::of_code(state, &active, frame.code.bind(py), Some(frame.function.bind(py)));
        }
    }
    let (waits, live) = (find_waits(), subscription_ids());
    watch_only(waits.values().map(|wait| wait.address).collect());
    let stopped_world = StoppedWorld::new(py);
    let others = stopped_world.others();
    let records: Vec<_> = others.iter().map(|it| threads::record_of(it.ids)).collect();
    // A profile function is then set only at a thread's next call, so a return before that is missed.
    let sees_returns = cfg!(not(Py_3_12)) || options.hook != HookKind::SetProfile;
    let mut released = Vec::new();
    for (other, thread) in others.iter().zip(&records) {
        store.enrol(thread);
        let mut cell = thread.lock(py);
        if cell.recording_in(&store.tables).is_none() {
            let clocks = SystemClocks::for_thread(thread.native_id as u32);
            released.extend(cell.replace_recording(Some(store.new_recording(thread, clocks))));
        }
        let Some(recording) = cell.recording() else { continue };
        let was_paused = recording.recorder().sums.is_paused();
        if was_paused {
            let storage = other.position.frame_storage;
            let stack = if settings.greenlet_backend { UNNAMED_STACK } else { storage };
            recording.begin_unseen(other.position, stack);
        }
        let is_reliable = !other.is_in_callback && (sees_returns || !was_paused);
        let frames = if is_reliable { running_frames(store, other) } else { Vec::new() };
        recording.visit(|recording| {
            let (recorder, now) = recording.now();
            recorder.take_over(added, &live, &frames, now);
        });
        if let Some(thread_waits) = &thread.waits {
            let wait = waits.get(&(thread.native_id as u32)).map(|it| (it.cause, it.address));
            thread_waits.presume(wait, other.stack_trace.clone());
        }
    }
    drop(stopped_world);
    for recording in released {
        recording.release(py);
    }
    for thread in &records {
        names::describe_thread(py, &store.tables, thread, settings.greenlet_backend);
    }
    threads::end_unadopted_except(state, &records);
}

/// The thread's frames, outermost first, up to any of our own that mutes events.
fn running_frames(store: &Store, other: &OtherThread) -> Vec<RunningFrame> {
    let running = |frame: &OtherFrame| {
        let (activation, info) = (frame.activation, store.tables.codes.get(frame.activation.code));
        let has = |traits| info.is_some_and(|it| it.traits().has(traits));
        let callee = info.filter(|_| !has(Traits::HIDDEN)).map(|it| it.function().into());
        let (is_resumable, awaits) = (has(Traits::RESUMABLE), has(Traits::AWAITS));
        (!has(Traits::MUTES)).then_some(RunningFrame { activation, callee, is_resumable, awaits })
    };
    other.frames.iter().map_while(running).collect()
}
