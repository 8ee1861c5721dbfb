//! On 3.11 nothing reaches threads that start later, and nothing says that a slot was taken.
//!
//! A frame evaluator would see both, but it makes every Python call a C call, so deep recursion
//! would overflow the C stack. Instead a new thread is caught as it allocates storage for its first
//! frame, and an evaluator is set only while a displaced thread waits for its slot.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::ffi::{self, Py_tracefunc, PyObject};
use pyo3::prelude::*;

use super::{
    Hook, INSTALLED, holds_our_object, is_hooked, is_wanted, new_hook, note_if_taken,
    previous_profiler, profile,
};
use crate::hook::engine::Options;
use crate::hook::interpreter::{Frame, State};
use crate::hook::lines::tracing;
use crate::hook::{contain, events, thread};
use crate::recorder::Entry;

const YIELD_VALUE: u8 = 86;
const RETURN_GENERATOR: u8 = 75;
const RESUME_QUICK: u8 = 150;
const RESUME: u8 = 151;

/// Object arenas come from the same allocator, and are at least this large.
const SMALLEST_ARENA: usize = 256 << 10;
/// Deeper than this, the evaluator gives up rather than use more of the C stack.
const DEEPEST_EVALUATION: c_int = 400;

/// The ids of the thread states that have lost their hook. The GIL keeps this uncontended.
static DISPLACED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn set<'py>(
    state: State<'py>,
    function: Option<Py_tracefunc>,
    object: Option<Bound<'py, PyAny>>,
) {
    state.swap_profiler(function, object);
}

pub fn install(state: State<'_>, options: &Options) {
    tracing::WANTED.store(!options.lines.is_empty(), Relaxed);
    watch_new_threads();
    // SAFETY: hooking runs no Python code: the new object keeps the old one alive.
    unsafe { State::all(state.py) }.into_iter().for_each(hook);
}

pub fn remove(state: State<'_>) {
    tracing::WANTED.store(false, Relaxed);
    DISPLACED.lock().clear();
    set_evaluator(false);
    // SAFETY: the old objects, whose destructors could run Python code, are kept until the end.
    let hooked = unsafe { State::all(state.py) }.into_iter().filter(|state| is_hooked(*state));
    let restore = |state| {
        let (function, object) = previous_profiler(state);
        state.swap_profiler(function, object)
    };
    let _old_objects: Vec<_> = hooked.map(restore).collect();
}

fn hook(state: State<'_>) {
    if is_wanted(state) && !is_hooked(state) {
        new_hook(state).into_iter().for_each(|object| set(state, Some(profile), Some(object)));
    }
}

/// Whether a thread lost its hook unnoticed, as it does if the program keeps our object.
pub fn is_displaced(state: State<'_>) -> bool {
    let noticed = DISPLACED.lock().clone();
    // SAFETY: no Python code runs here.
    unsafe { State::all(state.py) }.into_iter().any(|state| {
        let is_running = state.has_dictionary() && state.frame_address() != 0;
        is_running && is_wanted(state) && !holds_our_object(state) && !noticed.contains(&state.id())
    })
}

struct Allocator(ffi::PyObjectArenaAllocator);
// SAFETY: it is only read, and is used under the GIL just as the interpreter would use it.
unsafe impl Sync for Allocator {}
// SAFETY: as above.
unsafe impl Send for Allocator {}

static WRAPPED: OnceLock<Allocator> = OnceLock::new();

/// Stays in place once set. It runs for each megabyte of objects and each 16 KB of frames.
fn watch_new_threads() {
    extern "C" fn allocate(context: *mut c_void, size: usize) -> *mut c_void {
        if INSTALLED.load(Relaxed) && size < SMALLEST_ARENA {
            // SAFETY: frame storage is allocated under the GIL, by the thread that will use it.
            let state = unsafe { State::if_attached() };
            let is_new = |state: &State<'_>| {
                state.frame_storage() == 0
                    && state.is_in_main_interpreter()
                    && !DISPLACED.lock().contains(&state.id())
            };
            contain(|| state.filter(is_new).into_iter().for_each(hook));
        }
        WRAPPED
            .get()
            .and_then(|wrapped| wrapped.0.alloc)
            .map_or(std::ptr::null_mut(), |it| it(context, size))
    }
    if WRAPPED.get().is_none() {
        // SAFETY: the GIL is held. Ours allocates through the old allocator, with its context, so
        // the old `free` still fits every block.
        unsafe {
            let mut allocator = std::mem::zeroed();
            ffi::PyObject_GetArenaAllocator(&mut allocator);
            WRAPPED.get_or_init(|| Allocator(allocator));
            allocator.alloc = Some(allocate);
            ffi::PyObject_SetArenaAllocator(&mut allocator);
        }
    }
}

/// The slot held the last reference, so someone has replaced us, or the thread is ending.
impl Drop for Hook {
    fn drop(&mut self) {
        // SAFETY: a Python object is destroyed under the GIL.
        let state = unsafe { State::if_attached() };
        let is_running =
            |state: State<'_>| state.id() == self.state_id && state.frame_address() != 0;
        if INSTALLED.load(Relaxed) && state.is_some_and(is_running) {
            DISPLACED.lock().push(self.state_id);
            set_evaluator(true);
        }
    }
}

unsafe extern "C" {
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
        if throw == 0 && state.profile_function().is_none() {
            displaced.retain(|&id| id != state.id());
        }
        let (is_free_again, is_done) = (displaced.len() < count, displaced.is_empty());
        let is_waiting = displaced.contains(&state.id());
        drop(displaced);
        if is_waiting {
            note_if_taken(state);
        }
        if is_done || state.recursion_depth() > DEEPEST_EVALUATION {
            set_evaluator(false);
        }
        if is_free_again {
            hook(state);
            events::after_lapse(state);
        }
    });
    // SAFETY: the arguments are the interpreter's own.
    unsafe { _PyEval_EvalFrameDefault(raw, frame, throw) }
}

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

/// When a coroutine catches what was thrown in and returns, the one awaiting it carries on with no
/// call event. It shows as the returning frame's caller while we still have it as suspended.
pub fn announce_silent_resume(state: State<'_>, returned: bool) {
    let Some(outer) = state.frames().nth(1).filter(|outer| returned && outer.is_resumable()) else {
        return;
    };
    thread::if_recent(state, |live| {
        let (recording, at) = (live.listening()?, outer.activation());
        recording.recorder.is_suspended(at).then_some(())?;
        let (info, now) = (recording.session.codes.get(at.code)?, recording.clock.now());
        let awaits = info.traits().has(crate::hook::code::Traits::AWAITS);
        Some(recording.recorder.step(info.function().into(), at, awaits, Entry::Thrown, now))
    });
}

#[inline]
pub fn wants_lines() -> bool {
    tracing::WANTED.load(Relaxed)
}
