//! The profile-function hook. A thread has one slot for it, which other profilers also want.

#[cfg(Py_3_12)]
mod since_312;
#[cfg(not(Py_3_12))]
mod until_311;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pyo3::ffi::{self, Py_tracefunc, PyFrameObject, PyObject};
use pyo3::prelude::*;
#[cfg(Py_3_12)]
use since_312 as version;
#[cfg(Py_3_12)]
pub use since_312::scout;
#[cfg(not(Py_3_12))]
use until_311 as version;
pub use version::is_displaced;

use super::builtins::{self, Builtin};
use super::engine::{Options, engine};
use super::interpreter::State;
use super::{contain, events};

static INSTALLED: AtomicBool = AtomicBool::new(false);
static BUILTINS: AtomicBool = AtomicBool::new(false);
/// Whether any thread has had another profiler when we hooked it.
static HAS_HAD_COMPANY: AtomicBool = AtomicBool::new(false);
/// The id of the only thread state to hook, or zero.
static ONLY_THREAD: AtomicU64 = AtomicU64::new(0);

/// What `sys.getprofile()` shows on a hooked thread.
#[pyclass(frozen, module = "yappi_rs._core", name = "_Hook")]
struct Hook {
    /// The profiler that was there first. It still gets every event, and gets its place back.
    previous: Option<(Py_tracefunc, Option<Py<PyAny>>)>,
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
    ) {
        let state = State::of(this.py());
        let (previous, state_id) = (None, state.id());
        let hook = match this.get().state_id == state_id {
            true => Some(this.clone()),
            false => Bound::new(state.py, Self { previous, state_id }).ok(),
        };
        if !holds_our_object(state) {
            // Another profiler has the slot, and is passing its events on.
            return note_if_taken(state);
        }
        version::set(state, Some(profile), hook.map(Bound::into_any));
        let what = match event {
            "call" => ffi::PyTrace_CALL,
            "return" => ffi::PyTrace_RETURN,
            "c_call" => ffi::PyTrace_C_CALL,
            _ => ffi::PyTrace_C_RETURN,
        };
        if INSTALLED.load(Relaxed) && state.is_in_callback() {
            // SAFETY: `argument` is alive.
            unsafe { dispatch(state, frame.as_ptr().cast(), what, argument.as_ptr()) };
        }
    }
}

pub fn initialize(py: Python<'_>) {
    py.get_type::<Hook>();
}

pub fn install(state: State<'_>, options: &Options) {
    BUILTINS.store(options.builtins, Relaxed);
    ONLY_THREAD.store(options.only_thread.unwrap_or(0), Relaxed);
    INSTALLED.store(true, Relaxed);
    version::install(state, options);
}

pub fn remove(state: State<'_>) {
    if INSTALLED.swap(false, Relaxed) {
        version::remove(state);
    }
}

#[inline]
fn is_hooked(state: State<'_>) -> bool {
    state.profile_function().is_some_and(|it| std::ptr::fn_addr_eq(it, profile as Py_tracefunc))
}

fn is_wanted(state: State<'_>) -> bool {
    INSTALLED.load(Relaxed) && [0, state.id()].contains(&ONLY_THREAD.load(Relaxed))
}

/// Our own object counts even if it was handed back through `sys.setprofile`.
fn holds_our_object(state: State<'_>) -> bool {
    state.profile_object().is_some_and(|object| object.is_instance_of::<Hook>())
}

/// A call is about to be missed if another profiler has the slot.
fn note_if_taken(state: State<'_>) {
    if state.profile_function().is_some() && !holds_our_object(state) {
        engine().session().inspect(|session| session.hook_was_displaced.store(true, Relaxed));
    }
}

/// The object to put in the thread's slot, which takes over whatever is there.
fn new_hook<'py>(state: State<'py>) -> Option<Bound<'py, PyAny>> {
    let object = || state.profile_object().map(Bound::unbind);
    let previous = state.profile_function().map(|function| (function, object()));
    HAS_HAD_COMPANY.fetch_or(previous.is_some(), Relaxed);
    let hook = Bound::new(state.py, Hook { previous, state_id: state.id() });
    super::objects::or_none(state.py, hook).map(Bound::into_any)
}

/// What to put back in the slot of a hooked thread.
fn previous_profiler<'py>(state: State<'py>) -> (Option<Py_tracefunc>, Option<Bound<'py, PyAny>>) {
    let hook = state.profile_object().and_then(|object| object.cast_into::<Hook>().ok());
    match hook.as_ref().and_then(|hook| hook.get().previous.as_ref()) {
        Some((function, object)) => {
            (Some(*function), object.as_ref().map(|it| it.bind(state.py).clone()))
        }
        None => (None, None),
    }
}

/// The object argument must not be used. 3.11 borrows it before allocating the frame object, which
/// can run the collector and so any code, including `stop()`.
unsafe extern "C" fn profile(
    _dangling: *mut PyObject,
    frame: *mut PyFrameObject,
    what: c_int,
    argument: *mut PyObject,
) -> c_int {
    // SAFETY: the interpreter calls this attached, with an argument that suits the event.
    unsafe {
        if HAS_HAD_COMPANY.load(Relaxed) || !INSTALLED.load(Relaxed) {
            return profile_in_company(State::current(), frame, what, argument);
        }
        if what <= ffi::PyTrace_RETURN || BUILTINS.load(Relaxed) || version::wants_lines() {
            contain(|| dispatch(State::current(), frame, what, argument));
        }
        0
    }
}

/// Where there was a profiler before us, or we are no longer wanted.
///
/// # Safety
/// The arguments must be those of a profile function.
#[cold]
unsafe fn profile_in_company(
    state: State<'_>,
    frame: *mut PyFrameObject,
    what: c_int,
    argument: *mut PyObject,
) -> c_int {
    let hook = state.profile_object().filter(|_| is_hooked(state));
    let Some(hook) = hook.and_then(|object| object.cast_into::<Hook>().ok()) else { return 0 };
    contain(|| match INSTALLED.load(Relaxed) {
        // SAFETY: the caller's promise.
        true => unsafe { dispatch(state, frame, what, argument) },
        false => {
            let (function, object) = previous_profiler(state);
            version::set(state, function, object);
        }
    });
    let Some((function, object)) = &hook.get().previous else { return 0 };
    // SAFETY: the caller's promise; `hook` keeps the object alive.
    unsafe {
        function(object.as_ref().map_or(std::ptr::null_mut(), Py::as_ptr), frame, what, argument)
    }
}

/// # Safety
/// `argument` must be null or alive, and null only for a call or a return.
#[inline(never)]
unsafe fn dispatch(
    state: State<'_>,
    frame: *mut PyFrameObject,
    what: c_int,
    argument: *mut PyObject,
) {
    let Some(frame) = state.event_frame(frame) else { return };
    match what {
        ffi::PyTrace_CALL => events::entry(state, frame.code(), || version::entry(state, frame)),
        ffi::PyTrace_RETURN if !frame.is_resumable() => events::exit(state, frame.activation()),
        ffi::PyTrace_RETURN if !argument.is_null() && version::is_yielding(state, frame) => {
            // SAFETY: the caller's promise.
            unsafe { events::suspension(state, frame.code(), argument) }
        }
        ffi::PyTrace_RETURN => {
            events::exit(state, frame.activation());
            #[cfg(not(Py_3_12))]
            until_311::announce_silent_resume(state, !argument.is_null());
        }
        // SAFETY: the caller's promise.
        _ => match BUILTINS.load(Relaxed).then(|| unsafe { Builtin::of(argument) }).flatten() {
            Some(builtin) if what == ffi::PyTrace_C_CALL => builtins::entry(state, builtin),
            Some(builtin) => builtins::exit(state, builtin),
            None => {}
        },
    }
    #[cfg(not(Py_3_12))]
    if version::wants_lines() {
        let running_next = state.frames().nth(usize::from(what == ffi::PyTrace_RETURN));
        super::lines::tracing::follow(state, running_next);
    }
}
