//! The fast path to the recorder, for a thread whose events need no refresh.

use std::borrow::Cow;

use yrs_model::ContextId;
use yrs_recorder::{Labels, Recorder, Subscriptions};
use yrs_system::clock::Stamp;
use yrs_system::cold_path;

use super::{labels, threads, timed};
use crate::hook::cpython::{State, note_failure};
use crate::hook::state::{Live, Recording, may_have_budget, wait_state};

/// Runs `record` if the calling thread can go straight to its recorder.
#[inline(always)]
pub fn if_steady<R>(
    state: State<'_>,
    record: impl FnOnce(&mut Recording) -> Option<R>,
) -> Option<R> {
    threads::if_recent(
        state,
        #[inline(always)]
        |live| {
            if !live.is_steady_at(state.context_version()) {
                cold_path();
                follow_context(live, state)?;
            }
            record(live.recording()?)
        },
    )
}

/// How often an event is the first after a switch of task. Only where that is common is it worth the code to follow one.
#[cfg(Py_3_12)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskSwitch {
    Rare,
    Common,
}

/// As [`if_steady`], but gives `false` wherever that would call anything.
#[cfg(Py_3_12)]
#[inline(always)]
pub fn if_steady_without_calls(
    state: State<'_>,
    switch: TaskSwitch,
    record: impl FnOnce(&mut Recording) -> bool,
) -> bool {
    threads::if_recent_and_free(
        state,
        #[inline(always)]
        |live| {
            let is_steady = live.is_steady_at(state.context_version())
                || switch == TaskSwitch::Common && follow_plain_context(live, state);
            match live.recording() {
                Some(recording) if is_steady => record(recording),
                _ => yrs_system::cold_false(),
            }
        },
    )
}

/// As [`follow_context`], where the new context can have no labels and stand for no job.
#[cfg(Py_3_12)]
#[inline(always)]
fn follow_plain_context(live: &mut Live, state: State<'_>) -> bool {
    cold_path();
    let is_followed = !labels::are_in_use()
        && live.was_steady()
        && match live.recording() {
            Some(recording) => recording.try_move_to(state.shallow_position()),
            None => false,
        };
    if is_followed {
        live.set_steady_at(Some(state.context_version()));
    }
    is_followed
}

/// As [`if_steady`], for a thread that is inside our own code.
#[inline]
pub fn if_muted<R>(
    state: State<'_>,
    record: impl FnOnce(&mut Recording) -> Option<R>,
) -> Option<R> {
    threads::if_recent(state, |live| {
        if live.is_muted_at(state.context_version()) { record(live.recording()?) } else { None }
    })
}

/// Follows a change of `contextvars` context, which happens twice in every step of a task. Gives
/// `None` if more than that has changed.
#[inline(never)]
pub fn follow_context(live: &mut Live, state: State<'_>) -> Option<()> {
    if !live.was_steady() {
        return None;
    }
    let (recording, here) = (live.recording()?, state.position());
    if recording.position().frame_storage != here.frame_storage {
        return None;
    }
    recording.move_to(here, state.context());
    if labels::are_in_use() {
        let (recorder, last_event) = recording.last();
        recorder.leave_context(last_event);
        follow_current_labels(recording, state);
    }
    live.set_steady_at(Some(here.context_version));
    Some(())
}

#[inline(never)]
pub fn follow_current_labels(recording: &mut Recording, state: State<'_>) {
    let context = recording.recorder().sums.current().context;
    apply_labels(recording, state, context, None);
}

/// Books calls from now on to `context`, under the tag and captures in force.
#[inline]
pub fn apply_labels(
    recording: &mut Recording,
    state: State<'_>,
    context: ContextId,
    new_subscriptions: Option<Subscriptions>,
) {
    labels::with_current(state.py, |labels| {
        let labels = recorded_labels(recording, state, labels);
        set_partition(recording, context, &labels, new_subscriptions, Recording::now);
    });
}

/// Books calls to labels that are about to be set, as from the latest reading of the clock.
pub fn apply_next_labels(recording: &mut Recording, state: State<'_>, labels: &Labels) {
    let context = recording.recorder().sums.current().context;
    let labels = recorded_labels(recording, state, labels);
    set_partition(recording, context, &labels, None, Recording::last);
}

/// What work under these labels is booked to.
#[inline(always)]
fn recorded_labels<'a>(
    recording: &Recording,
    state: State<'_>,
    labels: &'a Labels,
) -> Cow<'a, Labels> {
    if may_have_budget() && labels.open_capture().is_none() && timed::current(state.py).is_some() {
        return Cow::Owned(Labels::of_timed_requests());
    }
    let needs_no_callback_tag = labels.tag.is_some() || recording.answers().tag.is_none();
    if !labels.has_closed_capture() && needs_no_callback_tag {
        return Cow::Borrowed(labels);
    }
    // Bursts see only parts of a task that outlives its request, which must not be mixed into the route's figures.
    let has_outlived = labels.budgeted_block().is_some_and(|it| !it.is_open());
    let tag = labels.effective_tag().filter(|_| !has_outlived);
    let tag = tag.or(recording.answers().tag.as_ref()).cloned();
    Cow::Owned(Labels { tag, capture: labels.open_capture().cloned() })
}

#[inline]
fn set_partition(
    recording: &mut Recording,
    context: ContextId,
    labels: &Labels,
    new_subscriptions: Option<Subscriptions>,
    when: impl FnOnce(&mut Recording) -> (&mut Recorder, Stamp),
) {
    // The partition may already be right while the noted labels are not, since the recorder leaves a task's labels by itself.
    wait_state::note_labels(labels);
    if let Some(subscriptions) = new_subscriptions {
        let (recorder, now) = when(recording);
        recorder.sums.set_partition(context, labels, Some(subscriptions), now);
    } else if !recording.recorder().sums.current().is(context, labels) {
        let (recorder, now) = when(recording);
        recorder.sums.set_partition(context, labels, None, now);
        if recorder.sums.current().subscriptions.is_empty()
            && recorder.drop_unwanted_if_due().is_err()
        {
            note_failure();
        }
    }
}
