//! 3.11 has no events for chosen code only, so a trace function is set just while such code is the
//! innermost frame.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyFrameObject, PyObject};

use crate::hook::attribution::{refresh, threads};
use crate::hook::cpython::{Frame, State, contain};
use crate::hook::events::{calls, learning};
use crate::hook::tables::Traits;

static WANTED: AtomicBool = AtomicBool::new(false);
static WAS_BLOCKED: AtomicBool = AtomicBool::new(false);

pub fn set_wanted(wanted: bool) {
    WANTED.store(wanted, Relaxed);
}

#[inline(always)]
pub fn are_wanted() -> bool {
    WANTED.load(Relaxed)
}

/// Whether lines were missed, since this was last asked, because another tool was tracing.
pub fn take_blocked_lines() -> bool {
    WAS_BLOCKED.swap(false, Relaxed)
}

/// `frame` is the one that runs next.
pub fn follow(state: State<'_>, frame: Option<Frame<'_>>) {
    let info = frame.and_then(|frame| {
        let known = threads::if_recent(state, |live| live.recording()?.code(frame.code()));
        known.or_else(|| learning::of_frame(state, &refresh(state, false)?, frame))
    });
    let wanted = info.is_some_and(|info| info.traits().has(Traits::BY_LINE));
    match state.trace_function() {
        Some(theirs) if !std::ptr::fn_addr_eq(theirs, trace as ffi::Py_tracefunc) => {
            WAS_BLOCKED.fetch_or(wanted, Relaxed);
        }
        _ => state.set_trace_function(wanted.then_some(trace)),
    }
}

unsafe extern "C" fn trace(
    _: *mut PyObject,
    frame: *mut PyFrameObject,
    what: c_int,
    _: *mut PyObject,
) -> c_int {
    // SAFETY: the interpreter calls this attached, with a live frame.
    let (state, line) = unsafe { (State::current(), || ffi::PyFrame_GetLineNumber(frame)) };
    if !are_wanted() {
        state.set_trace_function(None);
    } else if what == ffi::PyTrace_LINE {
        contain(|| calls::line(state, line() as u32));
    }
    0
}
