//! Our profile function, and how it shares a thread's slot with other profilers.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pyo3::ffi::{self, Py_tracefunc, PyFrameObject, PyObject};
use pyo3::prelude::*;

use super::dispatch::{BUILTINS, dispatch, is_of_interest};
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::{ProfileSlot, State, contain, door};
use crate::hook::state::{Problem, engine};
use crate::hook::tables::Options;

static INSTALLED: AtomicBool = AtomicBool::new(false);
/// Whether any thread has had another profiler when we hooked it.
static HAS_BEEN_CHAINED: AtomicBool = AtomicBool::new(false);
/// The id of the only thread state to hook, or zero.
static ONLY_THREAD: AtomicU64 = AtomicU64::new(0);
static ON_DROPPED: OnceLock<fn(u64)> = OnceLock::new();

/// What `sys.getprofile()` shows on a hooked thread.
#[pyclass(frozen, module = "yappi_rs._core", name = "_Hook")]
struct Hook {
    /// The profiler that was there first. It still gets every event, and gets its place back.
    previous: Option<(Py_tracefunc, Option<door::ProgramObject<PyAny>>)>,
    state_id: u64,
}

#[pymethods]
impl Hook {
    /// Reached after `sys.setprofile(sys.getprofile())`: goes back to being a native hook.
    fn __call__(
        this: &Bound<'_, Self>,
        frame: &Bound<'_, PyAny>,
        event: &str,
        argument: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let state = State::of(this.py());
        if !holds_our_object(state.profile_slot()) {
            // Another profiler has the slot, and is passing its events on.
            note_if_taken(state.profile_slot());
            return Ok(());
        }
        let (previous, state_id) = (None, state.id());
        let hook = match this.get().state_id == state_id {
            true => Some(this.clone()),
            false => Bound::new(state.py, Self { previous, state_id }).ok(),
        };
        state.set_profiler(Some(profile), hook.map(Bound::into_any));
        let what = match event {
            "call" => ffi::PyTrace_CALL,
            "return" => ffi::PyTrace_RETURN,
            "c_call" => ffi::PyTrace_C_CALL,
            _ => ffi::PyTrace_C_RETURN,
        };
        let has_raised = is_installed()
            && state.is_in_callback()
            && handle(state, frame.as_ptr().cast(), what, Some(argument.as_borrowed())) != 0;
        if has_raised { Err(PyErr::fetch(state.py)) } else { Ok(()) }
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        if let Some(on_dropped) = ON_DROPPED.get() {
            on_dropped(self.state_id);
        }
    }
}

/// `on_dropped` gets a state's id when the object that was made for its slot is freed.
pub fn initialize(py: Python<'_>, on_dropped: fn(u64)) {
    py.get_type::<Hook>();
    let _ = ON_DROPPED.set(on_dropped);
}

pub fn switch_on(options: &Options) {
    BUILTINS.store(options.builtins, Relaxed);
    ONLY_THREAD.store(options.only_thread.unwrap_or(0), Relaxed);
    INSTALLED.store(true, Relaxed);
}

/// Says whether the hook was on.
pub fn switch_off() -> bool {
    INSTALLED.swap(false, Relaxed)
}

#[inline(always)]
pub fn is_installed() -> bool {
    INSTALLED.load(Relaxed)
}

#[inline]
pub fn is_hooked(slot: ProfileSlot<'_>) -> bool {
    slot.function().is_some_and(|it| std::ptr::fn_addr_eq(it, profile as Py_tracefunc))
}

pub fn is_wanted(slot: ProfileSlot<'_>) -> bool {
    is_installed() && [0, slot.state_id()].contains(&ONLY_THREAD.load(Relaxed))
}

/// Our own object counts even if it was handed back through `sys.setprofile`.
pub fn holds_our_object(slot: ProfileSlot<'_>) -> bool {
    slot.object().is_some_and(|object| object.is_exact_instance_of::<Hook>())
}

/// A call is about to be missed if another profiler has the slot.
pub fn note_if_taken(slot: ProfileSlot<'_>) {
    let is_taken = slot.function().is_some() && !holds_our_object(slot);
    if is_taken && let Some(store) = engine().store() {
        store.problems.note(Problem::HookDisplaced);
    }
}

/// The object to put in the slot with [`profile`], which takes over whatever is there.
pub fn new_hook(slot: ProfileSlot<'_>) -> Option<Bound<'_, PyAny>> {
    let object = || slot.object().map(|object| object.unbind().into());
    let previous = slot.function().map(|function| (function, object()));
    HAS_BEEN_CHAINED.fetch_or(previous.is_some(), Relaxed);
    let hook = Bound::new(slot.py, Hook { previous, state_id: slot.state_id() });
    or_none(slot.py, hook).map(Bound::into_any)
}

/// What to put back in the slot of a hooked thread.
pub fn previous_profiler(
    slot: ProfileSlot<'_>,
) -> (Option<Py_tracefunc>, Option<Bound<'_, PyAny>>) {
    let hook = slot.object().and_then(|object| object.cast_into_exact::<Hook>().ok());
    let previous = hook.as_ref().and_then(|hook| hook.get().previous.as_ref());
    let Some((function, object)) = previous else { return (None, None) };
    (Some(*function), object.as_ref().map(|it| it.bind(slot.py).clone()))
}

/// Gives what a profile function must return.
#[inline(always)]
fn handle(
    state: State<'_>,
    frame: *mut PyFrameObject,
    what: c_int,
    argument: Option<Borrowed<'_, '_, PyAny>>,
) -> c_int {
    let mut outcome = Ok(());
    contain(|| outcome = dispatch(state, frame, what, argument));
    -c_int::from(outcome.is_err())
}

/// The object argument must not be used. 3.11 borrows it before allocating the frame object, which
/// can run the collector and so any code, including `stop()`.
///
/// # Safety
/// Only the interpreter, or a profiler passing its events on, may call this.
pub unsafe extern "C" fn profile(
    _dangling: *mut PyObject,
    frame: *mut PyFrameObject,
    what: c_int,
    argument: *mut PyObject,
) -> c_int {
    // SAFETY: the thread is attached, and the argument is null or alive.
    unsafe {
        if HAS_BEEN_CHAINED.load(Relaxed) || !is_installed() {
            return profile_chained(State::current(), frame, what, argument);
        }
        if is_of_interest(what) {
            let state = State::current();
            return handle(state, frame, what, Borrowed::from_ptr_or_opt(state.py, argument));
        }
        0
    }
}

/// The profile function's slow path: there was a profiler before ours, or ours is no longer wanted.
///
/// # Safety
/// The arguments must be those of a profile function.
#[cold]
unsafe fn profile_chained(
    state: State<'_>,
    frame: *mut PyFrameObject,
    what: c_int,
    argument: *mut PyObject,
) -> c_int {
    let slot = state.profile_slot();
    let hook = slot.object().filter(|_| is_hooked(slot));
    let Some(hook) = hook.and_then(|it| it.cast_into_exact::<Hook>().ok()) else { return 0 };
    // SAFETY: the caller's promise.
    let borrowed = unsafe { Borrowed::from_ptr_or_opt(state.py, argument) };
    if !is_installed() {
        contain(|| {
            let (function, object) = previous_profiler(slot);
            state.set_profiler(function, object);
        });
    } else if handle(state, frame, what, borrowed) != 0 {
        return -1;
    }
    let Some((function, object)) = &hook.get().previous else { return 0 };
    let object = object.as_ref().map_or(std::ptr::null_mut(), |object| object.as_ptr());
    // SAFETY: the caller's promise; `hook` keeps the object alive.
    unsafe { door::pass4(*function, object, frame, what, argument) }
}
