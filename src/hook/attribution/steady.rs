//! The way to the recorder for a thread whose events need no closer look.

use yrs_model::ContextId;
use yrs_recorder::{Leases, Marks};
use yrs_system::clock::Chore;

use super::{marks, threads};
use crate::hook::cpython::State;
use crate::hook::cpython::panics::note_failure;
use crate::hook::state::{Live, Recording, seat};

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
                follow_context(live, state)?;
            }
            record(live.recording()?)
        },
    )
}

/// Follows a change of `contextvars` context, which happens twice in every step of a task. Gives
/// `None` if more than that has changed.
#[inline(never)]
pub fn follow_context(live: &mut Live, state: State<'_>) -> Option<()> {
    live.was_steady().then_some(())?;
    let (recording, here) = (live.recording()?, state.position());
    if recording.position().frame_storage != here.frame_storage {
        return None;
    }
    let mark = recording.recorder().sums.meter.begin(Chore::Switching);
    recording.move_to(here, state.context());
    if marks::are_in_use() {
        let context = recording.recorder().sums.current().context;
        apply_marks(recording, state, context, None);
    }
    recording.recorder().sums.meter.end(Chore::Switching, mark);
    live.set_steady_at(Some(here.context_version));
    Some(())
}

/// Books calls from now on to `context`, under the tag and captures in force.
#[inline]
pub fn apply_marks(
    recording: &mut Recording,
    state: State<'_>,
    context: ContextId,
    new_leases: Option<Leases>,
) {
    marks::with_current(state.py, |marks| {
        if !marks.has_closed_capture() && (marks.tag.is_some() || recording.answers().tag.is_none())
        {
            return set_strand(recording, context, marks, new_leases);
        }
        let tag = marks.effective_tag().or(recording.answers().tag.as_ref()).cloned();
        let marks = Marks { tag, capture: marks.open_capture().cloned() };
        set_strand(recording, context, &marks, new_leases);
    });
}

#[inline]
fn set_strand(
    recording: &mut Recording,
    context: ContextId,
    marks: &Marks,
    new_leases: Option<Leases>,
) {
    if let Some(leases) = new_leases {
        let (recorder, now) = recording.now();
        recorder.sums.set_strand(context, marks, Some(leases), now);
        seat::note_marks(marks);
    } else if !recording.recorder().sums.current().is(context, marks) {
        let (recorder, now) = recording.now();
        recorder.sums.set_strand(context, marks, None, now);
        seat::note_marks(marks);
        if recorder.sums.current().leases.is_empty() && recorder.drop_unwanted_if_due().is_err() {
            note_failure();
        }
    }
}
