//! The slow path: works out a thread's store, stack, context and labels afresh.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_model::ContextId;
use yrs_recorder::SubscriptionId;
use yrs_system::alert::Alert;
use yrs_system::memory;

use super::active::Active;
use super::steady::{apply_labels, follow_context, follow_current_labels};
use super::{greenlets, names, threads};
use crate::hook::cpython::support::is_called_by_us;
use crate::hook::cpython::{Position, State, greenlet, is_finalizing};
use crate::hook::state::{Live, Recording, may_be_running};
use crate::hook::tables::{Answers, Greenlet, Settings};

/// In place of a stack's id: the next refresh gives the running stack one.
pub const UNNAMED_STACK: u64 = u64::MAX;

/// Takes note of a tag or capture that the calling thread has just set or reset.
pub fn follow_labels(state: State<'_>) {
    let follow = |live: &mut Live| {
        if !live.is_muted_at(state.context_version()) {
            follow_context(live, state)?;
        } else {
            follow_current_labels(live.recording()?, state);
        }
        (!live.recording()?.recorder().sums.has_too_many_partitions()).then_some(())
    };
    if threads::if_recent(state, follow).is_none() {
        refresh(state, false);
    }
}

/// Brings the calling thread up to date; `None` if it is not to be recorded. The user's callbacks
/// are asked before a call, and after a switch of task or greenlet.
#[inline(never)]
pub fn refresh(state: State<'_>, before_call: bool) -> Option<Active> {
    if !may_be_running() || is_finalizing() {
        return None;
    }
    if Alert::Unnamed.is_raised() {
        names::name_unrecorded_holders(state.py);
    }
    if !memory::has_room() {
        threads::pause_for_memory(state);
        return None;
    }
    let active = threads::join(state)?;
    let found = find_attribution(state, &active, before_call)?;
    let Active { thread, tables, settings, .. } = &active;

    let mut live = thread.lock(state.py);
    // Finding the attribution can run Python code, during which the settings may have changed.
    let has_current_settings = live.settings().is_some_and(|it| Arc::ptr_eq(it, settings));
    let is_before_root = live.before_greenlet_root == Some(found.position.context_version);
    let recording = live.recording_in(tables)?;
    if !has_current_settings && recording.recorder().sums.is_paused() {
        return None;
    }
    recording.recorder().sums.set_timeline(active.options.timeline);
    let (switched, custom) = (follow_stack(state, recording, &found), found.answers.context);
    if recording.set_answers(found.answers) {
        names::describe_custom(tables, found.context, thread);
    }
    let stale_contexts = recording.take_stale_contexts();
    let wanted = || subscriptions_for(state, settings, found.greenlet, custom);
    let have_changed = !recording.recorder().sums.current().subscriptions.iter().eq(wanted());
    apply_labels(recording, state, found.context, have_changed.then(|| wanted().collect()));
    if recording.recorder().sums.is_paused() {
        let (recorder, now) = recording.now();
        recorder.resume(now);
    }

    // The steady path notices only a change of context version. Each of these means that a later
    // event can need attention without one.
    let reasons_to_look_again = [
        // The next event must pick up the new settings.
        !has_current_settings,
        // The name callback is asked until it answers.
        !found.is_named,
        // Until it has storage, this stack cannot be told from another greenlet's.
        found.position.frame_storage == 0,
        // Any call may be the greenlet's own function.
        is_before_root,
        // Any exit may be the thread's last.
        thread.is_dying,
        // These callbacks are asked before every call.
        settings.callbacks.runs_before_each_call(),
    ];
    let is_steady = !reasons_to_look_again.contains(&true);
    let has_too_many_partitions = recording.recorder().sums.has_too_many_partitions();
    if is_steady && recording.recorder().muted_by().is_some() {
        live.set_muted_at(found.position.context_version);
    } else {
        live.set_steady_at(is_steady.then_some(found.position.context_version));
    }
    let wants_tracer = switched || settings.greenlet_backend || settings.callbacks.has_context_id();
    let needs_tracer = wants_tracer && !live.traces_greenlets && live.may_use_greenlet;
    drop(live);

    if needs_tracer && greenlet::is_imported(state.py) {
        thread.lock(state.py).traces_greenlets = true;
        greenlet::start_tracing(state.py, on_greenlet_switch);
    }
    if has_too_many_partitions && let Some(store) = active.store() {
        store.archive_tagged(state.py, thread);
    }
    for context in stale_contexts {
        active.finish_context(state, context);
    }
    Some(active)
}

/// Whose work the calling thread is doing.
struct Attribution {
    position: Position,
    /// Under the greenlet backend.
    greenlet: Option<Greenlet>,
    context: ContextId,
    answers: Answers,
    is_named: bool,
}

/// This is the part of a refresh that runs Python code, so it holds no lock.
fn find_attribution(state: State<'_>, active: &Active, before_call: bool) -> Option<Attribution> {
    let Active { thread, tables, settings, .. } = active;
    let (position, callbacks) = (state.position(), &settings.callbacks);
    let has_callbacks = callbacks.runs_before_each_call() || callbacks.has_context_name();
    let is_starting = has_callbacks && !thread.has_started.load(Relaxed) && {
        let is_starting = names::is_starting(state);
        thread.has_started.store(!is_starting && state.frame().is_some(), Relaxed);
        is_starting
    };
    // The id callback cannot be asked yet, so the work has no context.
    if is_starting && callbacks.has_context_id() {
        return None;
    }
    let mut live = thread.lock(state.py);
    let recording = live.recording_in(tables)?;
    let (before, is_muted) = (recording.position(), recording.recorder().muted_by().is_some());
    let mut answers = recording.answers().clone();
    let has_switched = ![0, position.frame_storage].contains(&before.frame_storage);
    live.may_use_greenlet |= has_switched && !thread.is_dying;
    let may_use_greenlet = live.may_use_greenlet;
    drop(live);

    let greenlet = settings.greenlet_backend.then(|| {
        let current = may_use_greenlet.then(|| greenlets::current(state, active)).flatten();
        current.unwrap_or(Greenlet { address: 0, context: thread.context })
    });
    let is_wanted = settings.subscriptions.is_empty()
        || subscriptions_for(state, settings, greenlet, None).next().is_some();
    let is_known_to_threading = !is_starting && !thread.is_dying;
    // A callback that uses the API comes back here, and must not be asked again meanwhile.
    let may_ask = is_wanted
        && is_known_to_threading
        && (before != position || before_call && !is_muted)
        && !is_called_by_us();
    if may_ask {
        answers = settings.callbacks.ask(state, answers);
    }
    let context = answers.context.unwrap_or(greenlet.map_or(thread.context, |it| it.context));
    let is_named = names::ask_callback(state, active, context, may_ask);
    Some(Attribution { position, greenlet, context, answers, is_named })
}

/// The subscriptions that cover the calling thread, or the greenlet or custom context that it is running.
fn subscriptions_for<'a>(
    state: State<'_>,
    settings: &'a Settings,
    greenlet: Option<Greenlet>,
    custom: Option<ContextId>,
) -> impl Iterator<Item = SubscriptionId> + use<'a> {
    let (state_id, greenlet) = (state.id(), greenlet.map_or(0, |greenlet| greenlet.address));
    let covering =
        settings.subscriptions.iter().filter(move |it| it.covers(state_id, greenlet, custom));
    covering.map(|it| it.id)
}

/// Puts the running greenlet's stack in place, and says if that took a switch.
fn follow_stack(state: State<'_>, recording: &mut Recording, found: &Attribution) -> bool {
    let (before, here) = (recording.position(), found.position);
    recording.move_to(here, state.context());
    let id = found.greenlet.map_or(here.frame_storage, |greenlet| greenlet.context as u64);
    let recorder = recording.recorder();
    if *recorder.stack_id() == id {
        return false;
    }
    // Frame storage appears only with the first frame, and that is no switch.
    let is_first_frame =
        found.greenlet.is_none() && before == Position { frame_storage: 0, ..here };
    let is_unnamed = *recorder.stack_id() == UNNAMED_STACK;
    let only_needs_id = is_unnamed && before.frame_storage == here.frame_storage;
    if recorder.sums.is_paused() || is_first_frame || only_needs_id {
        *recorder.stack_id() = id;
        return false;
    }
    let (recorder, now) = recording.now();
    recorder.switch_stack(id, found.greenlet.is_some(), now);
    if is_unnamed {
        recorder.discard_stack(UNNAMED_STACK);
    }
    true
}

/// A switch is noticed at the next event in any case. greenlet's trace function makes the moment
/// exact, which matters because gevent switches from C code, where there are no events.
fn on_greenlet_switch(state: State<'_>, origin: &Bound<'_, PyAny>) {
    if !may_be_running() {
        return greenlets::stop_tracing(state);
    }
    let active = refresh(state, false).filter(|active| active.settings.greenlet_backend);
    if let Some(active) = active.filter(|_| greenlet::is_dead(origin) == Some(true)) {
        greenlets::finish(state, &active, origin.as_ptr() as usize);
    }
}
