//! On 3.11 nothing reaches threads that start later, and nothing says that a slot was taken.
//!
//! A frame evaluator would see both, but it makes every Python call a C call, so deep recursion
//! would overflow the C stack. Instead a new thread is caught as it allocates storage for its first
//! frame, and an evaluator is set only while a displaced thread waits for its slot.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use super::lines;
use super::slot::{self, holds_our_object, is_hooked, is_wanted, profile};
use crate::hook::cpython::{ProfileSlot, State, contain, door};
use crate::hook::events::calls;
use crate::hook::tables::Options;

/// Object arenas come from the same allocator, and are at least this large.
const SMALLEST_ARENA: usize = 256 << 10;
/// Deeper than this, the evaluator gives up rather than use more of the C stack.
const DEEPEST_EVALUATION: c_int = 400;

/// The ids of the thread states that have lost their hook. The GIL keeps this uncontended.
static DISPLACED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn initialize(py: Python<'_>) {
    slot::initialize(py, on_hook_dropped);
}

pub fn install(state: State<'_>, options: &Options) {
    slot::switch_on(options);
    lines::set_wanted(!options.lines.is_empty());
    watch_new_threads();
    let displaced = DISPLACED.lock().clone();
    // SAFETY: hooking runs no Python code: the new object keeps the old one alive.
    let slots = unsafe { ProfileSlot::all(state.py) }.into_iter();
    slots.filter(|slot| !displaced.contains(&slot.state_id())).for_each(hook);
}

pub fn remove(state: State<'_>) {
    if !slot::switch_off() {
        return;
    }
    lines::set_wanted(false);
    DISPLACED.lock().clear();
    set_evaluator(false);
    // SAFETY: the old objects, whose destructors could run Python code, are kept until the end.
    let hooked = unsafe { ProfileSlot::all(state.py) }.into_iter().filter(|slot| is_hooked(*slot));
    let restore = |slot| {
        let (function, object) = slot::previous_profiler(slot);
        slot.replace(function, object)
    };
    let old_objects: Vec<_> = hooked.filter_map(restore).collect();
    old_objects.into_iter().for_each(door::release);
}

fn hook(slot: ProfileSlot<'_>) {
    let needs_hook = is_wanted(slot) && !is_hooked(slot);
    if needs_hook && let Some(object) = slot::new_hook(slot) {
        slot.replace(Some(profile), Some(object));
    }
}

/// Whether a thread lost its hook unnoticed, as it does if the program keeps our object.
pub fn is_displaced(state: State<'_>, every_thread: bool) -> bool {
    let noticed = DISPLACED.lock();
    let has_lost_it = |slot: ProfileSlot<'_>| {
        (slot.is_running() && is_wanted(slot))
            && !(holds_our_object(slot) || noticed.contains(&slot.state_id()))
    };
    match every_thread {
        // SAFETY: no Python code runs here.
        true => unsafe { ProfileSlot::all(state.py) }.into_iter().any(has_lost_it),
        false => has_lost_it(state.profile_slot()),
    }
}

/// The arena allocator's `alloc` function from before we wrapped it.
static WRAPPED: OnceLock<Option<extern "C" fn(*mut c_void, usize) -> *mut c_void>> =
    OnceLock::new();

/// Stays in place once set. It runs for each megabyte of objects and each 16 KB of frames.
fn watch_new_threads() {
    extern "C" fn allocate(context: *mut c_void, size: usize) -> *mut c_void {
        if slot::is_installed() && size < SMALLEST_ARENA {
            // SAFETY: frame storage is allocated under the GIL, by the thread that will use it.
            let state = unsafe { State::if_attached() };
            let is_new = |state: &State<'_>| {
                state.frame_storage() == 0
                    && state.is_in_main_interpreter()
                    && !DISPLACED.lock().contains(&state.id())
            };
            contain(|| {
                if let Some(state) = state.filter(is_new) {
                    hook(state.profile_slot());
                }
            });
        }
        WRAPPED.get().copied().flatten().map_or(std::ptr::null_mut(), |alloc| alloc(context, size))
    }
    if WRAPPED.get().is_none() {
        // SAFETY: the GIL is held. Ours allocates through the old allocator, with its context, so
        // the old `free` still fits every block.
        unsafe {
            let mut allocator: ffi::PyObjectArenaAllocator = std::mem::zeroed();
            ffi::PyObject_GetArenaAllocator(&mut allocator);
            WRAPPED.get_or_init(|| allocator.alloc);
            allocator.alloc = Some(allocate);
            ffi::PyObject_SetArenaAllocator(&mut allocator);
        }
    }
}

/// The slot held the last reference, so someone has replaced us, or the thread is ending.
fn on_hook_dropped(state_id: u64) {
    // SAFETY: a Python object is destroyed under the GIL.
    let state = unsafe { State::if_attached() };
    let is_running = |state: State<'_>| state.id() == state_id && state.frame_address() != 0;
    if slot::is_installed() && state.is_some_and(is_running) {
        DISPLACED.lock().push(state_id);
        set_evaluator(true);
    }
}

crate::hook::cpython::linking::interpreter_functions! {
    fn _PyEval_EvalFrameDefault(
        state: *mut ffi::PyThreadState,
        frame: *mut ffi::_PyInterpreterFrame,
        throw: c_int,
    ) -> *mut PyObject;
}

/// Leaves a debugger's evaluator alone.
fn set_evaluator(on: bool) {
    static IS_ON: AtomicBool = AtomicBool::new(false);
    let (from, to): (ffi::_PyFrameEvalFunction, ffi::_PyFrameEvalFunction) = match on {
        true => (_PyEval_EvalFrameDefault, evaluate),
        false => (evaluate, _PyEval_EvalFrameDefault),
    };
    // SAFETY: the GIL is held, and both functions live as long as the process.
    unsafe {
        let interpreter = ffi::PyInterpreterState_Main();
        if IS_ON.swap(on, Relaxed) != on
            && std::ptr::fn_addr_eq(ffi::_PyInterpreterState_GetEvalFrameFunc(interpreter), from)
        {
            ffi::_PyInterpreterState_SetEvalFrameFunc(interpreter, Some(to));
        }
    }
}

unsafe extern "C" fn evaluate(
    raw: *mut ffi::PyThreadState,
    frame: *mut ffi::_PyInterpreterFrame,
    throw: c_int,
) -> *mut PyObject {
    // SAFETY: the interpreter calls this attached.
    let state = unsafe { State::current() };
    contain(|| {
        let mut displaced = DISPLACED.lock();
        let count = displaced.len();
        // A frame being thrown into has an exception pending, which our code must not meet.
        if throw == 0 && state.profile_slot().function().is_none() {
            displaced.retain(|&id| id != state.id());
        }
        let (is_free_again, is_done) = (displaced.len() < count, displaced.is_empty());
        let is_waiting = displaced.contains(&state.id());
        drop(displaced);
        if is_waiting {
            slot::note_if_taken(state.profile_slot());
        }
        if is_done || state.recursion_depth() > DEEPEST_EVALUATION {
            set_evaluator(false);
        }
        if is_free_again {
            hook(state.profile_slot());
            calls::after_lapse(state);
        }
    });
    // SAFETY: the arguments are the interpreter's own.
    unsafe { door::pass3(_PyEval_EvalFrameDefault, raw, frame, throw) }
}
