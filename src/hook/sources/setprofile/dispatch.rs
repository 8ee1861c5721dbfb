//! Turns a profile function's arguments into events.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyFrameObject};
use pyo3::prelude::*;
use steps::{entry, is_yielding};

use crate::hook::cpython::{Builtin, Raised, State};
use crate::hook::events::{builtins, calls, compiled, requests};

pub static BUILTINS: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_of_interest(what: c_int) -> bool {
    #[cfg(not(Py_3_12))]
    if super::lines::are_wanted() {
        return true;
    }
    what <= ffi::PyTrace_RETURN || BUILTINS.load(Relaxed)
}

#[inline(never)]
pub fn dispatch(
    state: State<'_>,
    object: *mut PyFrameObject,
    what: c_int,
    argument: Option<Borrowed<'_, '_, PyAny>>,
) -> Result<(), Raised> {
    let Some(frame) = state.event_frame(object) else {
        synthetic_frame_event(state, object, what);
        return Ok(());
    };
    #[cfg(Py_3_13)]
    if compiled::has_been_seen() && is_compiled_event(state, frame.code(), what) {
        return Ok(());
    }
    match (what, argument) {
        (ffi::PyTrace_CALL, _) if cfg!(Py_3_13) => {} // `on_entry` has recorded it.
        #[cfg(not(Py_3_12))]
        (ffi::PyTrace_CALL, _) if steps::is_closed_unstarted(state, frame) => {}
        (ffi::PyTrace_CALL, _) => {
            calls::entry(state, frame.borrowed_code(), || entry(state, frame));
        }
        (ffi::PyTrace_RETURN, _) if !frame.is_resumable() => {
            requests::before_exit(state);
            calls::exit(state, frame.activation());
        }
        (ffi::PyTrace_RETURN, Some(value)) if is_yielding(state, frame) => {
            calls::suspension(state, frame.code(), &value);
        }
        (ffi::PyTrace_RETURN, _) => {
            requests::before_exit(state);
            if argument.is_none() {
                calls::note_raise(state, frame.activation());
            }
            calls::exit(state, frame.activation());
            #[cfg(not(Py_3_12))]
            steps::announce_silent_resume(state, argument.is_some());
        }
        _ => match argument.filter(|_| BUILTINS.load(Relaxed)).and_then(Builtin::of) {
            Some(builtin) if what == ffi::PyTrace_C_CALL => builtins::entry(state, builtin)?,
            Some(builtin) => builtins::exit(state, builtin),
            None => {}
        },
    }
    #[cfg(not(Py_3_12))]
    if super::lines::are_wanted() {
        let running_next = state.frames().nth(usize::from(what == ffi::PyTrace_RETURN));
        super::lines::follow(state, running_next);
    }
    Ok(())
}

/// From 3.13 compiled code's events come as its caller's. Handles such an event, and says whether this was one.
#[cfg(Py_3_13)]
#[cold]
fn is_compiled_event(state: State<'_>, caller: usize, what: c_int) -> bool {
    thread_local!(static HAS_FAILED_ENTRY: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    // Cython resumes a dropped generator with an exception set, so the event gets no further than
    // the profile function. Its exit still comes.
    let has_failed = what == ffi::PyTrace_CALL && PyErr::occurred(state.py);
    let follows_failure = HAS_FAILED_ENTRY.replace(has_failed);
    if what == ffi::PyTrace_RETURN && !follows_failure {
        let Some(call) = compiled::open_call(state, caller) else { return false };
        calls::exit(state, call);
    }
    what == ffi::PyTrace_RETURN
}

/// Compiled code makes up a frame object for each of its calls.
#[cold]
fn synthetic_frame_event(state: State<'_>, frame: *mut PyFrameObject, what: c_int) {
    if frame.is_null() {
        return;
    }
    // SAFETY: a profile function's frame is null or alive, and its code is a new reference.
    let code = unsafe { Bound::from_owned_ptr(state.py, ffi::PyFrame_GetCode(frame).cast()) };
    match what {
        ffi::PyTrace_CALL => _ = compiled::entry(state, &code),
        ffi::PyTrace_RETURN => calls::exit(state, state.activation(code.as_ptr().addr())),
        _ => {}
    }
}

/// Profile functions are built on `sys.monitoring`, whose event says what kind of step this is.
#[cfg(Py_3_12)]
mod steps {
    use std::ffi::c_int;

    use crate::hook::cpython::{Frame, State};
    use yrs_recorder::Entry;

    const PY_START: c_int = 0;
    const PY_RESUME: c_int = 1;
    const PY_YIELD: c_int = 3;

    #[inline]
    pub fn entry(state: State<'_>, _frame: Frame<'_>) -> Entry {
        match state.monitoring_event() {
            PY_START => Entry::First,
            PY_RESUME => Entry::Resumed,
            _ => Entry::Thrown,
        }
    }

    #[inline]
    pub fn is_yielding(state: State<'_>, _frame: Frame<'_>) -> bool {
        state.monitoring_event() == PY_YIELD
    }
}

/// The instruction that the frame is on says what kind of step this is.
#[cfg(not(Py_3_12))]
mod steps {
    use crate::hook::attribution::threads;
    use crate::hook::cpython::{Frame, State};
    use crate::hook::tables::Traits;
    use yrs_recorder::Entry;

    const YIELD_VALUE: u8 = 86;
    const RETURN_GENERATOR: u8 = 75;
    const RESUME_QUICK: u8 = 150;
    const RESUME: u8 = 151;

    #[inline]
    pub fn entry(_state: State<'_>, frame: Frame<'_>) -> Entry {
        match frame.instruction() {
            [RESUME | RESUME_QUICK, 0] | [RETURN_GENERATOR, _] => Entry::First,
            [RESUME | RESUME_QUICK, _] => Entry::Resumed,
            _ => Entry::Thrown,
        }
    }

    #[inline]
    pub fn is_yielding(_state: State<'_>, frame: Frame<'_>) -> bool {
        frame.instruction()[0] == YIELD_VALUE
    }

    /// Later Pythons report nothing for a generator or coroutine that is closed before its first step.
    /// Here that looks like any throw, and only a task that is cancelled can be told from it.
    #[inline]
    pub fn is_closed_unstarted(state: State<'_>, frame: Frame<'_>) -> bool {
        let is_task = || {
            let address = frame.activation().frame;
            threads::if_recent(state, |it| {
                it.recording()?.recorder().tasks().is_unbegun(address).then_some(())
            })
        };
        frame.is_resumable() && frame.instruction()[0] == RETURN_GENERATOR && is_task().is_none()
    }

    /// When a coroutine catches what was thrown in and returns, the one awaiting it carries on with no
    /// call event. It shows as the returning frame's caller while we still have it as suspended.
    pub fn announce_silent_resume(state: State<'_>, returned: bool) {
        let outer = state.frames().nth(1).filter(|outer| returned && outer.is_resumable());
        let Some(outer) = outer else { return };
        threads::if_recent(state, |live| {
            // The buffer was applied at the throw, so most returns need not apply it again to be ruled out.
            let at = outer.activation();
            live.recording().filter(|it| it.clocked.was_suspended(at))?;
            let recording = live.listening()?;
            if !recording.recorder().is_suspended(at) {
                return None;
            }
            let (info, (recorder, now)) = (recording.code(at.code)?, recording.now());
            let awaits = info.traits().has(Traits::AWAITS);
            Some(recorder.step(info.function().into(), at, awaits, Entry::Thrown, now))
        });
    }
}
