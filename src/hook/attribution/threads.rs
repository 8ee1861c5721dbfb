//! Finds the calling thread's record, gives it a recording, and ends it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use yrs_recorder::Labels;
use yrs_system::clock::SystemClocks;
use yrs_system::local;

use super::active::Active;
use super::names;
use crate::hook::cpython::fork::{self, AloneInChild};
use crate::hook::cpython::{Exclusive, Recent, State, is_finalizing, thread_data};
use crate::hook::state::wait_state::{self, RegisteredThread};
use crate::hook::state::{Finished, Live, Problem, Thread, engine, next_context_id};
use crate::hook::tables::{FrameOwner, Settings};

local! {
    /// The record of the state that this OS thread last used, even if that has ended.
    static LATEST: RefCell<Option<Arc<Thread>>>;
}

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

/// The calling thread is the profiler's own, and is never recorded.
pub fn leave_out() {
    IS_OURS.set(true);
    if let Some(waits) = RegisteredThread::own() {
        waits.set_name("yrs".into());
    }
}

#[inline(always)]
fn with_recent<R>(work: impl FnOnce(&Recent<Live>) -> R) -> R {
    #[cfg(not(Py_GIL_DISABLED))]
    {
        static RECENT: Recent<Live> = Recent::empty();
        work(&RECENT)
    }
    #[cfg(Py_GIL_DISABLED)]
    {
        thread_local!(static RECENT: Recent<Live> = const { Recent::empty() });
        RECENT.with(work)
    }
}

/// Runs `work` on the calling thread's record if that is cached. No Python code may run in it.
#[inline(always)]
pub fn if_recent<R>(state: State<'_>, work: impl FnOnce(&mut Live) -> Option<R>) -> Option<R> {
    with_recent(
        #[inline(always)]
        |recent| recent.lock(state, work),
    )
}

/// See [`Recent::try_lock`].
#[cfg(Py_3_12)]
#[inline(always)]
pub fn if_recent_and_free(state: State<'_>, work: impl FnOnce(&mut Live) -> bool) -> bool {
    with_recent(
        #[inline(always)]
        |recent| recent.try_lock(state, work),
    )
}

/// While recording is off, has the calling thread's events go to `live` instead of to its own record.
pub fn redirect(state: State<'_>, live: Option<&Arc<Exclusive<Live>>>) {
    with_recent(|recent| recent.set(state, live));
}

pub fn forget_inherited(alone: &AloneInChild) {
    with_recent(|recent| recent.abandon(alone));
}

/// The calling thread's record, if its latest event was with this state.
pub fn known(state: State<'_>) -> Option<Arc<Thread>> {
    let latest = LATEST.try_with(|latest| latest.try_borrow().ok()?.clone()).ok()?;
    latest.filter(|thread| !thread.is_inherited() && thread.state_id == state.id())
}

/// The calling thread's record, which is created if need be.
pub fn attach(state: State<'_>) -> Option<Arc<Thread>> {
    let latest =
        LATEST.try_with(|latest| latest.borrow().clone()).ok().filter(|_| !IS_OURS.get())?;
    let thread = match latest.filter(|thread| !thread.is_inherited()) {
        Some(thread) if thread.state_id == state.id() && !thread.has_ended() => {
            if with_recent(|recent| recent.is_for(state, state.id())) {
                return Some(thread);
            }
            if let Some(recording) = thread.lock(state.py).listening() {
                recording.recorder().sums.count_switches(1);
            }
            thread
        }
        latest => {
            let thread = find_or_create(state, latest)?;
            LATEST.try_with(|latest| latest.replace(Some(thread.clone()))).ok()?;
            thread
        }
    };
    with_recent(|recent| recent.set(state, Some(&thread.cell)));
    Some(thread)
}

fn find_or_create(state: State<'_>, earlier: Option<Arc<Thread>>) -> Option<Arc<Thread>> {
    let is_dying =
        state.is_being_cleared() || earlier.as_ref().is_some_and(|it| it.state_id == state.id());
    // A thread started by C code gets a new state for each callback, and is still one thread.
    let context = || earlier.map_or_else(next_context_id, |earlier| earlier.context);
    if is_dying {
        return Some(Thread::new(state.ids(), RegisteredThread::own(), context(), true));
    }
    thread_data::kept(state).or_else(|| {
        let waits = RegisteredThread::own();
        let new = || Thread::new(state.ids(), waits, context(), false);
        let thread = engine().thread_registry.find_or_add(state.id(), true, new);
        thread_data::keep(state, &thread, end)?;
        if let Some(waits) = &thread.waits {
            waits.set_state(thread.state_address);
        }
        Some(thread)
    })
}

/// Another thread's record, which is created if it has had no event.
#[cfg(can_listen)]
pub fn record_of(ids: crate::hook::cpython::Ids) -> Arc<Thread> {
    let waits = RegisteredThread::of(ids.ident, ids.native_id as u32);
    let new = || Thread::new(ids, waits, next_context_id(), false);
    engine().thread_registry.find_or_add(ids.state_id, false, new)
}

/// Ends the records that were made for threads which have since gone without an event.
#[cfg(can_listen)]
pub fn end_unadopted_except(state: State<'_>, live: &[Arc<Thread>]) {
    let live: rustc_hash::FxHashSet<_> = live.iter().map(|thread| thread.state_id).collect();
    for thread in &engine().thread_registry.remove_unadopted(|id| !live.contains(&id)) {
        end(state, thread);
    }
}

/// Gives the thread a recording in the current store, and the current settings.
pub fn join(state: State<'_>) -> Option<Active> {
    let wanted = |settings: &Settings| {
        let options = settings.running.as_ref()?;
        options.only_thread.is_none_or(|id| id == state.id()).then(|| options.clone())
    };
    let thread = attach(state)?;
    let mut live = thread.lock(state.py);
    let known = live.settings().cloned().zip(live.recording().map(|it| it.tables.clone()));
    drop(live);
    if let Some((settings, tables)) = known {
        return Some(Active { options: wanted(&settings)?, thread, tables, settings });
    }
    wanted(&engine().settings())?;
    fork::note_event();
    loop {
        let store = engine().store()?;
        let tables = store.tables.clone();
        // Enrolled first, so that whoever changes things next finds this thread, or else has
        // already made the change that is read below.
        store.enrol(&thread);
        let mut live = thread.lock(state.py);
        if tables.are_discarded.load(SeqCst) {
            continue;
        }
        let settings = engine().settings();
        let _old_settings = live.replace_settings(Some(settings.clone()));
        let is_new = live.recording_in(&tables).is_none();
        let mut old_recording = None;
        if is_new {
            wait_state::note_labels(&Labels::default());
            let recording = store.new_recording(&thread, SystemClocks::for_this_thread());
            old_recording = live.replace_recording(Some(recording));
        }
        if let Some(recording) = live.recording() {
            // Calls may have begun unseen meanwhile, at addresses that the recording has owned.
            recording.frame_owner = FrameOwner::unique();
            recording.clocked.set_price(engine().price());
            recording.set_answers(settings.callbacks.still_valid(recording.answers().clone()));
        }
        drop(live);
        if let Some(recording) = old_recording {
            recording.release(state.py);
        }
        if is_new {
            names::describe_thread(state.py, &tables, &thread, settings.greenlet_backend);
        }
        return Some(Active { options: wanted(&settings)?, thread, tables, settings });
    }
}

/// The calling thread's events are about to be dropped. Its next refresh with room resumes it.
#[cold]
pub fn pause_for_memory(state: State<'_>) {
    let Some(store) = engine().store() else { return };
    store.problems.note(Problem::MemoryOut);
    let Ok(Some(thread)) = LATEST.try_with(|latest| latest.borrow().clone()) else { return };
    if !thread.is_inherited()
        && let Some(recording) = thread.lock(state.py).recording()
        && !recording.recorder().sums.is_paused()
    {
        let (recorder, now) = recording.now();
        recorder.pause(now);
    }
}

/// Ends a dying thread once it has nothing open.
pub fn end_if_dying(state: State<'_>, active: &Active) {
    if active.thread.is_dying
        && active.record(state, |it| it.recorder().innermost().is_none()) == Some(true)
    {
        end(state, &active.thread);
    }
}

fn end(state: State<'_>, thread: &Arc<Thread>) {
    thread.note_end();
    engine().thread_registry.remove(thread);
    if let Some(waits) = &thread.waits {
        waits.forget_state(thread.state_address);
    }
    if with_recent(|recent| recent.is_for(state, thread.state_id)) {
        with_recent(|recent| recent.set(state, None));
    }
    let mut live = thread.lock(state.py);
    let _settings = live.replace_settings(None);
    let store = live.recording().and_then(|recording| {
        let store = engine().store_of(&recording.tables)?;
        let (recorder, now) = recording.now();
        store.adopt_orphans(recorder.finish(now));
        Some(store)
    });
    drop(live);
    // Nothing is gained by filing the work of a process that is ending, and it can still be read.
    if let Some(store) = store.filter(|_| !is_finalizing()) {
        store.hand_over(state.py, Finished::Thread(thread.clone()));
    }
}
