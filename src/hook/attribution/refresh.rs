//! Works out whose work a thread is doing: its session, stack, context and marks.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::engine::{self, Options, Settings, engine};
use super::greenlets::Greenlet;
use super::interpreter::{State, is_finalizing};
use super::store::{Finished, Store};
use super::thread::{self, Answers, Live, Recording, Thread, UNSTEADY};
use super::{greenlets, marks, names};
use crate::profile::ContextId;
use crate::recorder::Marks;

/// Past this many contexts from the id callback on one thread, the older half count as finished.
const MOST_CUSTOM_CONTEXTS: usize = 4096;

/// A thread that is recording.
pub struct Active {
    pub thread: Arc<Thread>,
    pub session: Arc<Store>,
    pub settings: Arc<Settings>,
    pub options: Arc<Options>,
}

impl Active {
    /// Runs `record`, unless recording has stopped or moved on meanwhile or the thread is muted.
    pub fn record<R>(
        &self,
        state: State<'_>,
        record: impl FnOnce(&mut Recording) -> R,
    ) -> Option<R> {
        let mut live = self.thread.live.lock(state.py);
        live.recording_in(&self.session)?;
        live.listening().map(record)
    }

    /// Ends a dying thread once it has nothing open.
    pub fn end_if_dying(&self, state: State<'_>) {
        if self.thread.is_dying && self.record(state, |r| r.recorder.is_idle()) == Some(true) {
            thread::end(state, &self.thread);
        }
    }
}

/// Runs `record` if the calling thread can go straight to its recorder.
#[inline(always)]
pub fn if_steady<R>(
    state: State<'_>,
    record: impl FnOnce(&mut Recording) -> Option<R>,
) -> Option<R> {
    thread::if_recent(
        state,
        #[inline(always)]
        |live| {
            if live.steady_version != state.context_version() {
                follow_context(live, state)?;
            }
            record(live.recording.as_mut()?)
        },
    )
}

/// Follows a change of `contextvars` context, which happens twice in every step of a task.
#[inline(never)]
fn follow_context(live: &mut Live, state: State<'_>) -> Option<()> {
    let recording = live.recording.as_mut().filter(|_| live.steady_version != UNSTEADY)?;
    if recording.seen.1 != state.frame_storage() {
        return None;
    }
    note_context_switch(recording, state);
    if marks::are_in_use() {
        let (context, options) =
            (recording.recorder.context(), live.settings.as_ref()?.running.as_ref()?);
        apply_marks(recording, state, context, options.captures_only);
    }
    live.steady_version = state.context_version();
    Some(())
}

/// A change of context means that a task suspended, which matters if nothing else reported it.
fn note_context_switch(recording: &mut Recording, state: State<'_>) {
    if std::mem::replace(&mut recording.seen.0, state.context_version()) != state.context_version()
    {
        recording.recorder.hold_floating_regions(|_| true, recording.clock.last());
    }
}

fn apply_marks(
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
        if is_final && (marks.tag.is_some() || recording.answers.tag.is_none()) {
            return set_strand(recording, context, marks);
        }
        let tag = marks.effective_tag().cloned().or_else(|| recording.answers.tag.clone());
        let marks = match marks.open_capture() {
            None if captures_only => unwanted(),
            capture => Marks { tag, capture: capture.cloned() },
        };
        set_strand(recording, context, &marks);
    });
}

fn unwanted() -> Marks {
    Marks { tag: None, capture: Some(engine().void.clone()) }
}

#[inline]
fn set_strand(recording: &mut Recording, context: ContextId, marks: &Marks) {
    if !recording.recorder.is_in_strand(context, marks) {
        let now = recording.clock.now();
        recording.recorder.set_strand(context, marks, now);
    }
}

/// Takes note of a tag or capture that the calling thread has just set or reset.
pub fn follow_marks(state: State<'_>) {
    if thread::if_recent(state, |live| follow_context(live, state)).is_none() {
        refresh(state, false);
    }
}

/// Brings the calling thread up to date; `None` if it is not to be recorded. The user's callbacks
/// are asked before a call, and after a switch of task or greenlet.
#[inline(never)]
pub fn refresh(state: State<'_>, before_call: bool) -> Option<Active> {
    if !engine::may_be_running() || is_finalizing() {
        return None;
    }
    let active = join(state)?;
    let Active { thread, session, settings, options } = &active;
    let here = (state.context_version(), state.frame_storage());
    let (seen, muted, mut answers, may_use_greenlet) = {
        let mut live = thread.live.lock(state.py);
        let recording = live.recording_in(session)?;
        let (seen, muted) = (recording.seen, recording.recorder.muted_by().is_some());
        let answers = recording.answers.clone();
        live.may_use_greenlet |= seen.1 != 0 && seen.1 != here.1 && !thread.is_dying;
        (seen, muted, answers, live.may_use_greenlet)
    };
    let greenlet = settings.greenlet_backend.then(|| {
        let current = may_use_greenlet.then(|| greenlets::current(state, &active)).flatten();
        current.unwrap_or(Greenlet { address: 0, context: thread.context })
    });
    let is_wanted = greenlet
        .zip(options.only_greenlet)
        .is_none_or(|(it, only)| [0, only].contains(&it.address));
    let may_ask = is_wanted && (seen != here || before_call && !muted);
    if may_ask {
        answers = settings.callbacks.ask(state, answers);
    }
    let own_context = greenlet.map_or(thread.context, |greenlet| greenlet.context);
    let context = answers.context.unwrap_or(own_context);
    let is_named = settings.callbacks.name_context(state, session, context, may_ask);

    let mut live = thread.live.lock(state.py);
    let is_current = live.settings.as_ref().is_some_and(|theirs| Arc::ptr_eq(theirs, settings));
    let recording = live.recording_in(session).filter(|r| is_current || !r.recorder.is_paused())?;
    note_context_switch(recording, state);
    let switched = follow_stack(recording, greenlet.map(|g| g.context as u64), seen, here);
    let stale_contexts = note_custom_context(recording, &answers, thread);
    recording.answers = answers;
    match is_wanted {
        true => apply_marks(recording, state, context, options.captures_only),
        false => set_strand(recording, context, &unwanted()),
    }
    if recording.recorder.is_paused() {
        let now = recording.checkpoint();
        recording.recorder.resume(now);
    }
    let is_steady = is_current
        && is_named
        && is_wanted
        && here.1 != 0
        && !thread.is_dying
        && !settings.callbacks.runs_before_each_call()
        && recording.recorder.muted_by().is_none();
    live.steady_version = if is_steady { here.0 } else { UNSTEADY };
    let wants_tracer = switched || settings.greenlet_backend || settings.callbacks.has_context_id();
    let needs_tracer = wants_tracer && !live.traces_greenlets && may_use_greenlet;
    drop(live);

    if needs_tracer {
        greenlets::trace_switches(state, thread);
    }
    for context in stale_contexts {
        session.hand_over(state.py, Finished::Context(thread.clone(), context));
    }
    Some(active)
}

/// Puts the running greenlet's stack in place, and says if that took a switch.
fn follow_stack(
    recording: &mut Recording,
    greenlet: Option<u64>,
    seen: (u64, u64),
    here: (u64, u64),
) -> bool {
    recording.seen = here;
    let id = greenlet.unwrap_or(here.1);
    let recorder = &mut recording.recorder;
    if *recorder.stack_id() == id {
        return false;
    }
    // Frame storage appears only with the first frame, and that is no switch.
    if recorder.is_paused() || greenlet.is_none() && seen == (here.0, 0) {
        *recorder.stack_id() = id;
        return false;
    }
    recorder.switch_stack(id, greenlet.is_some(), recording.clock.now());
    true
}

/// Describes a context from the id callback if it is new. Gives those that now count as finished.
fn note_custom_context(
    recording: &mut Recording,
    answers: &Answers,
    thread: &Thread,
) -> Vec<ContextId> {
    let known = &mut recording.custom_contexts;
    if let Some(id) = answers.context.filter(|&id| known.insert(id)) {
        names::describe_custom(&recording.session, id, thread);
    }
    let excess =
        if known.len() > MOST_CUSTOM_CONTEXTS { known.len() / 2 } else { return Vec::new() };
    known.drain(..excess).collect()
}

/// Gives the thread a recording in the current session, and the current settings.
fn join(state: State<'_>) -> Option<Active> {
    let wanted = |settings: &Settings| {
        let options = settings.running.as_ref()?;
        options.only_thread.is_none_or(|id| id == state.id()).then(|| options.clone())
    };
    let thread = thread::attach(state)?;
    let live = thread.live.lock(state.py);
    let known = live.settings.clone().zip(live.recording.as_ref().map(|r| r.session.clone()));
    drop(live);
    if let Some((settings, session)) = known {
        return Some(Active { options: wanted(&settings)?, thread, session, settings });
    }
    wanted(&engine().settings())?;
    loop {
        let session = engine().session()?;
        // Enrolled first, so that whoever changes things next finds this thread, or else has
        // already made the change that is read below.
        session.enrol(&thread);
        let mut live = thread.live.lock(state.py);
        if session.is_cleared.load(SeqCst) {
            continue;
        }
        let settings = engine().settings();
        let options = wanted(&settings);
        let _old_settings = live.settings.replace(settings.clone());
        let is_new = live.recording_in(&session).is_none();
        let old_recording =
            is_new.then(|| live.recording.replace(Recording::new(session.clone(), thread.context)));
        if let Some(recording) = &mut live.recording {
            recording.answers =
                settings.callbacks.still_valid(std::mem::take(&mut recording.answers));
        }
        drop(live);
        if let Some(old_recording) = old_recording {
            old_recording.into_iter().for_each(|recording| recording.release(state.py));
            names::describe_thread(state.py, &session, &thread, settings.greenlet_backend);
        }
        return Some(Active { thread, session, settings, options: options? });
    }
}
