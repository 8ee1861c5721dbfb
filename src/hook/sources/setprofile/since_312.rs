//! From 3.12 each thread hooks itself, prompted by a `sys.monitoring` event, and unhooks itself at
//! its first event after a stop. Setting other threads' slots can crash as they exit (gh-137400).

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_recorder::Entry;

use super::slot::{self, is_hooked, is_wanted, profile};
use crate::hook::cpython::{State, tool};
use crate::hook::events::calls;
use crate::hook::tables::Options;

/// Counts installations.
static RUN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The run and thread state in which this thread was last seen hooked.
    static HOOKED_IN: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

pub fn initialize(py: Python<'_>) {
    slot::initialize(py, |_| {});
}

pub fn install(state: State<'_>, options: &Options) {
    RUN.fetch_add((!slot::is_installed()).into(), Relaxed);
    slot::switch_on(options);
    hook(state);
}

pub fn remove(state: State<'_>) {
    if slot::switch_off() && is_hooked(state.profile_slot()) {
        let (function, object) = slot::previous_profiler(state.profile_slot());
        state.set_profiler(function, object);
    }
}

/// Says whether the thread has been hooked just now.
fn hook(state: State<'_>) -> bool {
    let slot = state.profile_slot();
    if !is_wanted(slot) || tool::is_exhausted() {
        return false;
    }
    let here = (RUN.load(Relaxed), state.id());
    let was_hooked = HOOKED_IN.replace(here) == here;
    if is_hooked(slot) || state.is_being_cleared() {
        return false;
    }
    if was_hooked && slot.function().is_some() {
        slot::note_if_taken(slot);
        return false;
    }
    let Some(object) = slot::new_hook(slot) else { return false };
    state.set_profiler(Some(profile), Some(object));
    if was_hooked {
        calls::after_lapse(state);
    }
    true
}

/// Profile functions are called before other tools, so a thread hooked now has missed this event.
/// From 3.13 every entry is taken here: the profile function is given compiled code's as its caller's.
pub fn on_entry(state: State<'_>, code: Borrowed<'_, '_, PyAny>, how: Entry) {
    if hook(state) || cfg!(Py_3_13) && is_hooked(state.profile_slot()) {
        calls::entry(state, code, || how);
    }
}

/// Each thread reports its own displacement, at its next call.
pub fn is_displaced(_state: State<'_>, _every_thread: bool) -> bool {
    false
}

/// Lines come through `sys.monitoring`, which tools share.
pub fn take_blocked_lines() -> bool {
    false
}
