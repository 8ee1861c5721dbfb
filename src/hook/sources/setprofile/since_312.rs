//! From 3.12 each thread hooks itself, prompted by a `sys.monitoring` event, and unhooks itself at
//! its first event after a stop. Setting other threads' slots can crash as they exit (gh-137400).

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::ffi::{self, Py_tracefunc, PyObject};
use pyo3::prelude::*;

use super::{is_hooked, is_wanted, new_hook, note_if_taken, previous_profiler, profile};
use crate::hook::engine::Options;
use crate::hook::events;
use crate::hook::interpreter::{Frame, State};
use crate::recorder::Entry;

const PY_START: c_int = 0;
const PY_RESUME: c_int = 1;
const PY_YIELD: c_int = 3;

/// Counts installations.
static RUN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The run and thread state in which this thread was last seen hooked.
    static HOOKED_IN: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

pub fn set(_attached: State<'_>, function: Option<Py_tracefunc>, object: Option<Bound<'_, PyAny>>) {
    // SAFETY: the thread is attached, and the call takes a reference of its own.
    unsafe {
        ffi::PyEval_SetProfile(
            function,
            object.as_ref().map_or(std::ptr::null_mut(), Bound::as_ptr),
        )
    }
}

pub fn install(state: State<'_>, _options: &Options) {
    RUN.fetch_add(1, Relaxed);
    hook(state);
}

pub fn remove(state: State<'_>) {
    if is_hooked(state) {
        let (function, object) = previous_profiler(state);
        set(state, function, object);
    }
}

/// Says whether the thread has been hooked just now.
fn hook(state: State<'_>) -> bool {
    let here = (RUN.load(Relaxed), state.id());
    let was_hooked = HOOKED_IN.replace(here) == here;
    if is_hooked(state) || !is_wanted(state) || state.is_being_cleared() {
        return false;
    }
    if was_hooked && state.profile_function().is_some() {
        note_if_taken(state);
        return false;
    }
    let Some(object) = new_hook(state) else { return false };
    set(state, Some(profile), Some(object));
    if was_hooked {
        events::after_lapse(state);
    }
    true
}

/// Profile functions are called before other tools, so a thread hooked now has missed this event.
pub fn scout(state: State<'_>, code: *mut PyObject, how: Entry) {
    if hook(state) {
        events::entry(state, code, || how);
    }
}

/// Each thread reports its own displacement, at its next call.
pub fn is_displaced(_state: State<'_>) -> bool {
    false
}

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

/// Lines come through `sys.monitoring`.
#[inline]
pub fn wants_lines() -> bool {
    false
}
