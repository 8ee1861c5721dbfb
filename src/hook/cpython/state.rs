//! The calling thread's state.

use std::ffi::c_int;
use std::ptr::NonNull;

use pyo3::ffi;
use pyo3::prelude::*;
use yrs_recorder::Activation;

use super::frame::Frame;
use super::layout::{BEING_CLEARED, RawFrame, RawState, field, frames_of, innermost_frame};

#[cfg(not(Py_3_13))]
super::linking::interpreter_functions! {
    fn _PyThreadState_UncheckedGet() -> *mut ffi::PyThreadState;
}
#[cfg(Py_3_13)]
use ffi::PyThreadState_GetUnchecked as _PyThreadState_UncheckedGet;

/// The address of the calling thread's state if it is attached, or on 3.11 that of whichever is.
pub fn attached_state() -> usize {
    // SAFETY: it only reads a pointer, and needs no state.
    unsafe { _PyThreadState_UncheckedGet() }.addr()
}

/// The calling thread's state. It is valid for as long as the thread is attached, which is `'py`;
/// every method's safety rests on that.
#[derive(Clone, Copy)]
pub struct State<'py> {
    pub(super) raw: *mut RawState,
    pub py: Python<'py>,
}

/// The identifiers of a thread state and its thread.
#[derive(Clone, Copy)]
pub struct Ids {
    pub state_id: u64,
    pub state_address: usize,
    pub ident: u64,
    pub native_id: u64,
}

/// The states of every thread of this interpreter, newest first.
///
/// # Safety
/// No other thread may run Python code until the caller is done with these: Python's threads and
/// `PyGILState_Release` free a state attached. An embedder's `PyThreadState_Delete` need not be, and no
/// lock against that is exported.
#[cfg(any(can_listen, not(Py_3_12)))]
pub(super) unsafe fn all_states(_attached: Python<'_>) -> Vec<*mut RawState> {
    let some = |raw: *mut ffi::PyThreadState| (!raw.is_null()).then_some(raw.cast::<RawState>());
    // SAFETY: see above.
    unsafe {
        let head = || some(ffi::PyInterpreterState_ThreadHead(ffi::PyInterpreterState_Get()));
        // On 3.11 a thread made by C code puts its new state first without the GIL, and only then
        // links it to the others and marks it initialized.
        let mut first = head();
        while first.is_some_and(|it| (&raw const (*it).status).read_volatile() == 0) {
            std::thread::yield_now();
            first = head();
        }
        std::iter::successors(first, |it| some(ffi::PyThreadState_Next(it.cast()))).collect()
    }
}

/// Identifies the running task and greenlet. Neither changes without `context_version` changing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub context_version: u64,
    pub frame_storage: u64,
}

impl<'py> State<'py> {
    #[inline(always)]
    pub fn of(py: Python<'py>) -> Self {
        // SAFETY: it only reads the current state, which is this thread's because it is attached.
        Self { raw: unsafe { _PyThreadState_UncheckedGet() }.cast(), py }
    }

    /// # Safety
    /// The thread must be attached for all of `'py`, as it is inside any call from the interpreter.
    #[inline(always)]
    pub unsafe fn current() -> Self {
        // SAFETY: the caller's promise.
        Self::of(unsafe { Python::assume_attached() })
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        field!(self.raw, id)
    }

    pub fn address(self) -> usize {
        self.raw.addr()
    }

    /// Rises whenever the thread enters or leaves a `contextvars` context or switches greenlets.
    #[inline(always)]
    pub fn context_version(self) -> u64 {
        field!(self.raw, context_ver)
    }

    /// The address of the current `contextvars` context, or zero.
    pub fn context(self) -> usize {
        field!(self.raw, context) as usize
    }

    #[allow(clippy::useless_conversion)] // `c_ulong` is 32 bits on Windows.
    pub fn ids(self) -> Ids {
        let (ident, native_id) =
            (field!(self.raw, thread_id).into(), field!(self.raw, native_thread_id).into());
        Ids { state_id: self.id(), state_address: self.address(), ident, native_id }
    }

    pub fn is_in_main_interpreter(self) -> bool {
        // SAFETY: it only reads a global.
        field!(self.raw, interp) == unsafe { ffi::PyInterpreterState_Main() }
    }

    /// Whether a trace, profile or monitoring callback is running.
    #[inline]
    pub fn is_in_callback(self) -> bool {
        field!(self.raw, tracing) > 0
    }

    /// Runs `work` unseen by any profiler or tracer.
    pub fn untraced<R>(self, work: impl FnOnce() -> R) -> R {
        struct Leave(*mut ffi::PyThreadState);
        impl Drop for Leave {
            fn drop(&mut self) {
                // SAFETY: it pairs with the call below, on the same thread.
                unsafe { ffi::PyThreadState_LeaveTracing(self.0) }
            }
        }
        // SAFETY: the state is this thread's.
        unsafe { ffi::PyThreadState_EnterTracing(self.raw.cast()) };
        let _leave = Leave(self.raw.cast());
        work()
    }

    /// Whether the state is being torn down, so that a dictionary made for it now would leak.
    pub fn is_being_cleared(self) -> bool {
        cfg!(Py_3_12) && field!(self.raw, status) & BEING_CLEARED != 0
    }

    /// Tells apart the greenlets that are alive, without needing greenlet: each has frame storage
    /// of its own. Zero until the first frame is pushed.
    #[inline]
    pub fn frame_storage(self) -> u64 {
        let mut chunk = field!(self.raw, datastack_chunk);
        // SAFETY: a thread's chunks stay allocated while it uses any later one.
        while let Some(later) = unsafe { chunk.as_ref() }.filter(|it| !it.previous.is_null()) {
            chunk = later.previous;
        }
        chunk as u64
    }

    #[inline]
    pub fn position(self) -> Position {
        Position { context_version: self.context_version(), frame_storage: self.frame_storage() }
    }

    /// As [`Self::position`] while the frames fit in one chunk of storage. Otherwise it matches no position.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn shallow_position(self) -> Position {
        let frame_storage = field!(self.raw, datastack_chunk) as u64;
        Position { context_version: self.context_version(), frame_storage }
    }

    #[inline(always)]
    pub(super) fn raw_frame(self) -> *mut RawFrame {
        innermost_frame(self.raw)
    }

    #[inline(always)]
    pub fn frame_address(self) -> usize {
        self.raw_frame() as usize
    }

    /// The frame below the running one. It is one of the interpreter's own if the call came through C.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn calling_frame_address(self) -> usize {
        let frame = self.raw_frame();
        if frame.is_null() { 0 } else { field!(frame, previous).addr() }
    }

    #[inline(always)]
    pub fn activation(self, code: usize) -> Activation {
        Activation { code, frame: self.frame_address() }
    }

    /// The Python frames that are running, innermost first.
    #[inline]
    pub fn frames(self) -> impl Iterator<Item = Frame<'py>> {
        frames_of(self.raw).map(move |raw| Frame { raw, py: self.py })
    }

    #[inline]
    pub fn frame(self) -> Option<Frame<'py>> {
        self.frames().next()
    }

    /// The frame that a profile event is about; `None` for one that compiled code has made up.
    #[inline(always)]
    pub fn event_frame(self, object: *mut ffi::PyFrameObject) -> Option<Frame<'py>> {
        let raw = NonNull::new(self.raw_frame())?.as_ptr();
        (field!(raw, object) == object).then_some(Frame { raw, py: self.py })
    }

    /// The `sys.monitoring` event being dispatched.
    #[cfg(Py_3_12)]
    #[inline]
    pub fn monitoring_event(self) -> c_int {
        field!(self.raw, what_event)
    }
}

#[cfg(not(Py_3_12))]
impl<'py> State<'py> {
    /// The calling thread's state, where it may have none.
    ///
    /// # Safety
    /// If the thread has a current state, it must hold the GIL for all of `'py`.
    pub unsafe fn if_attached() -> Option<Self> {
        // SAFETY: a thread with a current state is attached.
        unsafe { (!_PyThreadState_UncheckedGet().is_null()).then(|| Self::current()) }
    }

    pub fn recursion_depth(self) -> c_int {
        let [_, remaining, limit, _] = field!(self.raw, counters);
        limit - remaining
    }

    #[inline]
    pub fn trace_function(self) -> Option<ffi::Py_tracefunc> {
        field!(self.raw, trace_function)
    }

    /// For use inside a callback, after which the interpreter works out afresh whether to trace.
    #[inline]
    pub fn set_trace_function(self, function: Option<ffi::Py_tracefunc>) {
        // SAFETY: the GIL guards the field.
        unsafe { (*self.raw).trace_function = function }
    }
}
