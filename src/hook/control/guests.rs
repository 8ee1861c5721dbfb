//! Recording for `yrs attach` and `yrs top`, which the program never learns of.
//!
//! A guest comes in the middle of things, so it is given the calls that are open and the threads that
//! are blocked. Its lease counts as the oldest, since every open call is then under it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use yrs_recorder::ledger::{Reading, UserId};
use yrs_recorder::{LeaseId, RunningFrame, Wanted, next_serial};
use yrs_system::clock::SystemClocks;
use yrs_system::linux::process::Process;

use super::leases;
use crate::hook::attribution::{Active, UNNAMED_STACK, names, threads};
use crate::hook::cpython::State;
use crate::hook::cpython::afar::Wait;
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::others::{Other, Standstill};
use crate::hook::events::learning;
use crate::hook::sources::blocking;
use crate::hook::state::{Store, Thread, engine};
use crate::hook::tables::{HookKind, Lease, Options, PROGRAM, SubscriberKind, Traits};

/// What `yrs run --paused` was asked to record.
static STANDING_OPTIONS: OnceLock<Options> = OnceLock::new();
/// Its user, if that is to record whenever a guest does. The program's id stands for none.
static COMPANION: AtomicU64 = AtomicU64::new(PROGRAM);

/// What threads were found waiting on. Only the holder of the control lock uses it, so one that a fork
/// left locked is passed over.
static WATCHED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn watch_only(addresses: Vec<usize>) {
    let Some(mut watched) = WATCHED.try_lock() else { return };
    blocking::watch(&addresses, true);
    blocking::watch(&std::mem::replace(&mut *watched, addresses), false);
}

/// Nothing else says that a sleep is over, or a wait that has timed out. It needs no GIL.
pub fn end_presumed_waits_that_are_over() -> Option<()> {
    let seats = engine().store()?.threads().into_iter().filter_map(|thread| thread.seat.clone());
    let presumed: Vec<_> = seats
        .filter_map(|seat| Some((seat.present_wait().filter(|it| it.is_presumed)?, seat)))
        .collect();
    let process = (!presumed.is_empty()).then(Process::own)?.ok()?;
    let ids = process.threads();
    for (wait, seat) in presumed {
        let now = ids.get(&seat.native_id).and_then(|&id| Wait::of(&process, id));
        if now.is_none_or(|it| (it.cause, it.address) != (wait.cause, wait.address)) {
            seat.presume(None, None);
        }
    }
    Some(())
}

pub fn set_options(options: Options) {
    let _ = STANDING_OPTIONS.set(options);
}

pub fn set_companion(user: Option<UserId>) {
    COMPANION.store(user.unwrap_or(PROGRAM), Relaxed);
}

fn is_guests(lease: &Lease) -> bool {
    lease.kind == SubscriberKind::Guest
}

fn is_companions(lease: &Lease) -> bool {
    lease.user != PROGRAM && lease.user == COMPANION.load(Relaxed)
}

pub use threads::leave_out as leave_this_thread_out;

pub fn all() -> Vec<UserId> {
    engine().settings().leases.iter().filter(|it| is_guests(it)).map(|it| it.user).collect()
}

fn lease_ids() -> Vec<LeaseId> {
    engine().settings().leases.iter().map(|lease| lease.id).collect()
}

/// `find_waits` says what threads are blocked in, by the system's ids. It may run no Python code.
pub fn admit(
    py: Python<'_>,
    is_light: bool,
    find_waits: impl FnOnce() -> FxHashMap<u32, Wait>,
) -> Fallible<UserId> {
    let (user, _control) = (next_serial(), engine().control(py));
    let mut options = STANDING_OPTIONS.get().cloned().unwrap_or_default();
    options.is_light |= is_light;
    if let Some(running) = &engine().settings().running {
        (options.limits, options.hook) = (running.limits, running.hook);
    }
    let before = lease_ids();
    leases::begin(py, &options.clone(), |leases| {
        let companion = Some(COMPANION.load(Relaxed))
            .filter(|&it| it != PROGRAM && !leases.iter().any(is_companions));
        let users = [(user, SubscriberKind::Guest)]
            .into_iter()
            .chain(companion.map(|it| (it, SubscriberKind::Command)));
        leases
            .splice(..0, users.map(|(user, kind)| leases::new_lease(user, options.clone(), kind)));
        Ok(())
    })?;
    let added: Vec<_> = lease_ids().into_iter().filter(|id| !before.contains(id)).collect();
    engine().store().inspect(|store| take_over(State::of(py), store, &added, find_waits));
    Ok(user)
}

/// Throws away what a guest has so far.
pub fn begin_afresh(py: Python<'_>, user: UserId) {
    engine().store().map(|store| store.read(py.into(), user, &Wanted::All, Reading::Take));
}

/// Stops recording for a guest, whose account stays.
pub fn dismiss(py: Python<'_>, user: UserId) -> Fallible<()> {
    let _control = engine().control(py);
    let has_others = all().iter().any(|&it| it != user);
    leases::change(py, |leases| {
        leases.retain(|lease| lease.user != user && (has_others || !is_companions(lease)));
        Ok(())
    })?;
    (!has_others).then(|| watch_only(Vec::new()));
    if let Some(store) = engine().store() {
        let live = lease_ids();
        store.for_each_recorder(py, |_, recorder, now| recorder.hand_back(&live, has_others, now));
    }
    Ok(())
}

/// Stops, and throws its work away.
pub fn see_out(py: Python<'_>, user: UserId) -> Fallible<()> {
    dismiss(py, user).and_then(|()| leases::close(py, user))
}

fn take_over(
    state: State<'_>,
    store: &Store,
    added: &[LeaseId],
    find_waits: impl FnOnce() -> FxHashMap<u32, Wait>,
) {
    let (py, settings) = (state.py, engine().settings());
    let Some(options) = settings.running.clone() else { return };
    // Learning about code can run Python, so the stacks are read again afterwards.
    let others = Standstill::new(py).others();
    for other in others {
        let (thread, tables) = (threads::record_of(other.ids), store.tables.clone());
        let active =
            Active { thread, tables, settings: settings.clone(), options: options.clone() };
        for frame in
            other.frames.iter().filter(|it| store.tables.codes.get(it.activation.code).is_none())
        {
            learning::learn(
                state,
                &active,
                frame.code.bind(py),
                Some(frame.function.bind(py)),
                None,
            );
        }
    }
    let (waits, live) = (find_waits(), lease_ids());
    watch_only(waits.values().map(|wait| wait.address).collect());
    let standstill = Standstill::new(py);
    let others = standstill.others();
    let records: Vec<_> = others.iter().map(|it| threads::record_of(it.ids)).collect();
    // A profile function is then set only at a thread's next call, so a return before that is missed.
    let hears_returns = cfg!(not(Py_3_12)) || options.hook != HookKind::SetProfile;
    let mut released = Vec::new();
    for (other, thread) in others.iter().zip(&records) {
        store.enrol(thread);
        let mut cell = thread.lock(py);
        if cell.recording_in(&store.tables).is_none() {
            released.extend(cell.replace_recording(Some(
                store.new_recording(thread, SystemClocks::for_thread(thread.native_id as u32)),
            )));
        }
        let Some(recording) = cell.recording() else { continue };
        let was_paused = recording.recorder().sums.is_paused();
        if was_paused {
            let stack = if settings.greenlet_backend {
                UNNAMED_STACK
            } else {
                other.position.frame_storage
            };
            recording.begin_unseen(other.position, stack);
        }
        let is_reliable = !other.is_in_callback && (hears_returns || !was_paused);
        let frames = if is_reliable { running_frames(store, other) } else { Vec::new() };
        recording.visit(|recording| {
            let (recorder, now) = recording.now();
            recorder.take_over(added, &live, &frames, now);
        });
        note_wait(thread, other, &waits);
    }
    drop(standstill);
    released.into_iter().for_each(|recording| recording.release(py));
    for thread in &records {
        names::describe_thread(py, &store.tables, thread, settings.greenlet_backend);
    }
    threads::end_unadopted_except(state, &records);
}

/// Up to where our own code has switched events off.
fn running_frames(store: &Store, other: &Other) -> Vec<RunningFrame> {
    let known =
        other.frames.iter().map(|it| (it.activation, store.tables.codes.get(it.activation.code)));
    let heard = known.take_while(|(_, info)| info.is_none_or(|it| !it.traits().has(Traits::MUTES)));
    heard
        .map(|(activation, info)| RunningFrame {
            activation,
            callee: info
                .filter(|it| !it.traits().has(Traits::HIDDEN))
                .map(|it| it.function().into()),
            is_resumable: info.is_some_and(|it| it.traits().has(Traits::RESUMABLE)),
            awaits: info.is_some_and(|it| it.traits().has(Traits::AWAITS)),
        })
        .collect()
}

fn note_wait(thread: &Thread, other: &Other, waits: &FxHashMap<u32, Wait>) {
    let wait = waits.get(&(thread.native_id as u32)).map(|it| (it.cause, it.address));
    thread.seat.iter().for_each(|seat| seat.presume(wait, other.spot.clone()));
}
