//! The way to the recorder for a thread whose events need no closer look.

use super::{marks, threads};
use crate::hook::cpython::State;
use crate::hook::state::{Live, Recording, engine};
use crate::profile::ContextId;
use crate::recorder::Marks;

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
    let captures_only = live.settings()?.running.as_ref()?.captures_only;
    let (recording, here) = (live.recording()?, state.position());
    if recording.position().frame_storage != here.frame_storage {
        return None;
    }
    recording.move_to(here);
    if marks::are_in_use() {
        let context = recording.recorder().context();
        apply_marks(recording, state, context, captures_only);
    }
    live.set_steady_at(Some(here.context_version));
    Some(())
}

/// Books calls from now on to `context`, under the tag and captures in force.
pub fn apply_marks(
    recording: &mut Recording,
    state: State<'_>,
    context: ContextId,
    captures_only: bool,
) {
    marks::with_current(state.py, |marks| {
        let is_final = match &marks.capture {
            Some(capture) => capture.is_open(),
            None => !captures_only,
        };
        if is_final && (marks.tag.is_some() || recording.answers().tag.is_none()) {
            return set_strand(recording, context, marks);
        }
        let tag = marks.effective_tag().cloned().or_else(|| recording.answers().tag.clone());
        let marks = match marks.open_capture() {
            None if captures_only => unwanted(),
            capture => Marks { tag, capture: capture.cloned() },
        };
        set_strand(recording, context, &marks);
    });
}

pub fn unwanted() -> Marks {
    Marks { tag: None, capture: Some(engine().void.clone()) }
}

#[inline]
pub fn set_strand(recording: &mut Recording, context: ContextId, marks: &Marks) {
    if !recording.recorder().is_in_strand(context, marks) {
        let (recorder, now) = recording.now();
        recorder.set_strand(context, marks, now);
    }
}
