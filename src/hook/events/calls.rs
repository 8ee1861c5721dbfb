//! What each event does, whichever hook delivered it.
//!
//! The inlined functions are the steady state. Each falls back on a slow twin that can do anything.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::PyObject;
use rustc_hash::FxHashSet;

use super::code::{self, Traits};
use super::code_cache::CodeInfo;
use super::interpreter::State;
use super::refresh::{Active, if_steady, refresh};
use super::thread::{Recording, UNSTEADY};
use super::{instances, names};
use crate::clock::Stamp;
use crate::recorder::{Activation, Callee, Entry};

/// A frame starts or resumes. `how` is asked only about generators and coroutines.
#[inline(always)]
pub fn entry(state: State<'_>, code: *mut PyObject, how: impl Fn() -> Entry) {
    let done = if_steady(
        state,
        #[inline(always)]
        |recording| {
            let info = recording
                .codes
                .get(code as usize)
                .or_else(|| recording.session.codes.get(code as usize))?;
            let (callee, activation) = (info.function().into(), state.activation(code));
            if info.traits().is_ordinary() {
                recording.recorder.enter(callee, activation, || recording.clock.now());
                return Some(());
            }
            unusual_entry(recording, info, activation, how())
        },
    );
    if done.is_none() {
        slow_entry(state, code, how());
    }
}

#[inline(never)]
fn unusual_entry(
    recording: &mut Recording,
    info: CodeInfo,
    at: Activation,
    how: Entry,
) -> Option<()> {
    let traits = info.traits();
    if traits.has(Traits::NEEDS_ATTENTION) {
        return None;
    }
    let skip = traits.has(Traits::HIDDEN);
    (skip || begin(recording, info.function().into(), traits, at, how)).then_some(())
}

/// Gives `false` for a resumed call that this thread has not seen.
#[inline(always)]
fn begin(
    recording: &mut Recording,
    callee: Callee,
    traits: Traits,
    at: Activation,
    how: Entry,
) -> bool {
    let now = recording.clock.now();
    if traits.has(Traits::RESUMABLE) {
        return recording.recorder.step(callee, at, traits.has(Traits::AWAITS), how, now);
    }
    recording.recorder.enter(callee, at, || now);
    true
}

#[inline(never)]
fn slow_entry(state: State<'_>, code: *mut PyObject, how: Entry) {
    // Compiled code, such as Cython's, can report calls that have no frame. They count as builtins do.
    let Some(frame) = state.frame().filter(|frame| frame.code() == code) else { return };
    // Learning about the code can run Python, during which another thread may clear the session.
    for _attempt in 0..3 {
        let Some(active) = refresh(state, true) else { return };
        let Some(info) = code::of_frame(state, &active, frame) else { return };
        let (traits, activation) = (info.traits(), frame.activation());
        if traits.has(Traits::NAMES_THREAD) {
            // SAFETY: the trait is given only to code that takes a positional argument.
            let thread = unsafe { frame.first_argument() };
            thread.and_then(|thread| names::describe_from(state, &active, &thread));
        }
        if traits.has(Traits::MUTES) {
            let mut live = active.thread.live.lock(state.py);
            live.steady_version = UNSTEADY;
            live.listening().map(|recording| recording.recorder.muted_by().replace(activation));
            return;
        }
        if traits.has(Traits::HIDDEN) {
            return active.end_if_dying(state);
        }
        let callee = match traits.has(Traits::BY_INSTANCE) {
            // SAFETY: as above.
            true => instances::callee(state, &active, info.function(), unsafe {
                frame.first_argument()
            }),
            false => info.function().into(),
        };
        if begin_anywhere(state, &active, callee, traits, activation, how)
            || !active.session.is_cleared.load(Relaxed)
        {
            return;
        }
    }
}

/// Begins a call or a step, even if another thread ran the previous step. Says if it was recorded.
pub fn begin_anywhere(
    state: State<'_>,
    active: &Active,
    callee: Callee,
    traits: Traits,
    at: Activation,
    how: Entry,
) -> bool {
    let begun = active.record(state, |r| (begin(r, callee, traits, at, how), r.clock.last()));
    let Some((false, then)) = begun else { return begun.is_some() };
    let progress = active.session.claim(state.py, at, then);
    let adopt = |recording: &mut Recording| {
        let now = recording.clock.now();
        recording.recorder.adopt(callee, at, traits.has(Traits::AWAITS), progress, now);
    };
    active.record(state, adopt).is_some()
}

/// A frame returns or unwinds.
#[inline(always)]
pub fn exit(state: State<'_>, activation: Activation) {
    let done = if_steady(
        state,
        #[inline(always)]
        |recording| {
            let now = recording.clock.now();
            if !recording.recorder.exit_innermost(activation, now) {
                unusual_exit(recording, activation);
            }
            Some(())
        },
    );
    if done.is_none() {
        slow_end(state, activation, None);
    }
}

#[inline(never)]
fn unusual_exit(recording: &mut Recording, activation: Activation) {
    // Looking for a call that was never pushed would cost a walk down the whole stack.
    let info = recording.codes.get(activation.code);
    if !info.is_some_and(|info| info.traits().has(Traits::HIDDEN)) {
        recording.recorder.exit(activation, recording.clock.last());
    }
}

/// A generator or coroutine suspends, handing out `value`.
///
/// # Safety
/// `value` must be a live object.
#[inline(always)]
pub unsafe fn suspension(state: State<'_>, code: *mut PyObject, value: *mut PyObject) {
    let activation = state.activation(code);
    // SAFETY: the caller's promise.
    let is_awaiting = |traits: Traits| unsafe { traits.awaits_by_yielding(value) };
    let done = if_steady(state, |recording| {
        let traits = recording.session.codes.get(code as usize)?.traits();
        if !traits.has(Traits::HIDDEN) {
            let now = recording.clock.now();
            recording.recorder.suspend(activation, is_awaiting(traits), now);
        }
        Some(())
    });
    if done.is_none() {
        slow_end(state, activation, Some(&is_awaiting));
    }
}

/// Ends a call, or with `is_awaiting` a step.
#[inline(never)]
pub fn slow_end(
    state: State<'_>,
    activation: Activation,
    is_awaiting: Option<&dyn Fn(Traits) -> bool>,
) {
    let Some(active) = refresh(state, false) else { return };
    if let Some(recording) = active.thread.live.lock(state.py).recording_in(&active.session) {
        let (now, recorder) = (recording.clock.now(), &mut recording.recorder);
        match (*recorder.muted_by(), is_awaiting) {
            (Some(muting), _) if muting == activation => *recorder.muted_by() = None,
            (Some(_), _) => {}
            (None, None) if recorder.exit_innermost(activation, now) => {}
            (None, None) => unusual_exit(recording, activation),
            (None, Some(is_awaiting)) => {
                let traits = active.session.codes.get(activation.code).map(CodeInfo::traits);
                recorder.suspend(activation, traits.is_some_and(is_awaiting), now);
            }
        }
    }
    active.end_if_dying(state);
}

/// Runs `record` on the calling thread's recording, if it is recording.
#[inline(always)]
pub fn record(state: State<'_>, before_call: bool, mut record: impl FnMut(&mut Recording)) {
    let done = if_steady(state, |recording| {
        record(recording);
        Some(())
    });
    if done.is_none() {
        record_slowly(state, before_call, &mut record);
    }
}

#[inline(never)]
fn record_slowly(state: State<'_>, before_call: bool, record: &mut dyn FnMut(&mut Recording)) {
    if let Some(active) = refresh(state, before_call) {
        active.record(state, record);
        active.end_if_dying(state);
    }
}

#[inline(always)]
pub fn line(state: State<'_>, number: u32) {
    record(state, false, |recording| {
        let now = recording.clock.now();
        recording.recorder.line(state.frame_address(), number, now);
    });
}

/// The hook was off for a while: lets go of the calls that ended meanwhile. gevent clears the hook
/// round each job of its thread pool, which is too brief to be worth a warning.
pub fn after_lapse(state: State<'_>) {
    const NOTABLE: Stamp = Stamp { wall: 100_000_000, cpu: 1_000_000 };
    let Some(active) = refresh(state, false) else { return };
    let running: FxHashSet<_> = state.frames().map(|frame| frame.activation()).collect();
    if let Some(recording) = active.thread.live.lock(state.py).recording_in(&active.session) {
        let (before, now) = (recording.clock.last(), recording.clock.now());
        let is_long = (now - before).wall > NOTABLE.wall || (now - before).cpu > NOTABLE.cpu;
        if recording.recorder.prune(|activation| running.contains(&activation), now) && is_long {
            active.session.hook_was_displaced.store(true, Relaxed);
        }
    }
}
