//! The few fields of CPython's thread state and frames that no function exposes, or none cheaply.
//!
//! These layouts are fixed within a minor version. [`verify`] checks them against the public API
//! at import, so an interpreter that differs is refused instead of misread.

use std::ffi::{c_int, c_ulong, c_void};
use std::ptr::NonNull;

use pyo3::exceptions::PyImportError;
use pyo3::ffi::{self, Py_tracefunc, PyObject};
use pyo3::prelude::*;

use crate::recorder::Activation;

#[cfg(Py_3_16)]
compile_error!("yappi_rs knows the internals of CPython 3.11 to 3.15 only");

type Pointer = *mut c_void;

#[repr(C)]
struct RawState {
    _links: [Pointer; 2],
    interp: *mut ffi::PyInterpreterState,
    #[cfg(Py_3_13)]
    _eval_breaker: usize,
    status: u32,
    _counters: [c_int; COUNTERS],
    tracing: c_int,
    what_event: c_int,
    #[cfg(not(Py_3_13))]
    cframe: *mut RawCFrame,
    #[cfg(Py_3_13)]
    current_frame: *mut RawFrame,
    #[cfg(Py_3_15)]
    _remote_profiling: [usize; 3],
    profile_function: Option<Py_tracefunc>,
    trace_function: Option<Py_tracefunc>,
    profile_object: *mut PyObject,
    _trace_object: Pointer,
    _exceptions: [Pointer; if cfg!(Py_3_12) { 2 } else { 4 }],
    dict: *mut PyObject,
    _gilstate_counter: c_int,
    _async_exc: Pointer,
    thread_id: c_ulong,
    native_thread_id: c_ulong,
    _trash: [Pointer; if cfg!(Py_3_13) { 2 } else { 4 }],
    _origin_tracking_depth: c_int,
    _async_gen_hooks: [Pointer; 2],
    context: *mut PyObject,
    context_ver: u64,
    id: u64,
    #[cfg(not(Py_3_12))]
    _trace_info: RawTraceInfo,
    /// Each chunk starts with a pointer to the one before it.
    datastack_chunk: *mut Pointer,
}

const COUNTERS: usize = if cfg!(Py_3_15) {
    7
} else if cfg!(Py_3_13) {
    6
} else {
    4
};

#[cfg(not(Py_3_13))]
#[repr(C)]
struct RawCFrame {
    #[cfg(not(Py_3_12))]
    use_tracing: u8,
    current_frame: *mut RawFrame,
}

#[cfg(not(Py_3_12))]
#[repr(C)]
struct RawTraceInfo {
    _code: Pointer,
    _bounds: [c_int; 3],
    _opaque: (usize, [Pointer; 2]),
}

/// From 3.14, references here are tagged in their low bits.
#[cfg(Py_3_12)]
#[repr(C)]
struct RawFrame {
    code: *mut PyObject,
    previous: *mut RawFrame,
    function: *mut PyObject,
    _namespaces: [Pointer; 3],
    object: *mut ffi::PyFrameObject,
    _instruction: *const u8,
    #[cfg(not(Py_3_14))]
    _stack_top: c_int,
    #[cfg(Py_3_14)]
    _stack_pointer: Pointer,
    #[cfg(all(Py_3_14, Py_GIL_DISABLED))]
    _bytecode_index: i32,
    _return_offset: u16,
    owner: u8,
    first_local: *mut PyObject,
}

#[cfg(not(Py_3_12))]
#[repr(C)]
struct RawFrame {
    function: *mut PyObject,
    _namespaces: [Pointer; 3],
    code: *mut PyObject,
    object: *mut ffi::PyFrameObject,
    previous: *mut RawFrame,
    instruction: *const [u8; 2],
    _stack_top: c_int,
    _is_entry: bool,
    owner: u8,
    first_local: *mut PyObject,
}

const OWNED_BY_GENERATOR: u8 = 1;
/// Owners from here up mark entries into the interpreter, and have no function.
const OWNED_BY_INTERPRETER: u8 = 3;

unsafe extern "C" {
    #[cfg(not(Py_3_13))]
    fn _PyThreadState_UncheckedGet() -> *mut ffi::PyThreadState;
    #[cfg(not(Py_3_13))]
    fn _Py_IsFinalizing() -> c_int;
}
#[cfg(Py_3_13)]
use ffi::{
    Py_IsFinalizing as _Py_IsFinalizing, PyThreadState_GetUnchecked as _PyThreadState_UncheckedGet,
};

pub fn is_finalizing() -> bool {
    // SAFETY: it only reads a flag.
    unsafe { _Py_IsFinalizing() != 0 }
}

/// The calling thread's state. It is valid for as long as the thread is attached, which is `'py`;
/// every method's safety rests on that.
#[derive(Clone, Copy)]
pub struct State<'py> {
    raw: *mut RawState,
    pub py: Python<'py>,
}

/// Reads one field without making a reference to the whole, parts of which other threads write.
macro_rules! field {
    ($owner:expr, $name:ident) => {
        // SAFETY: the pointer is live (see the type's documentation) and the layout is verified.
        unsafe { (*$owner).$name }
    };
}

impl<'py> State<'py> {
    #[inline(always)]
    pub fn of(py: Python<'py>) -> Self {
        // SAFETY: it only reads a thread-local, which is set because the thread is attached.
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

    /// Rises whenever the thread enters or leaves a `contextvars` context or switches greenlets.
    #[inline(always)]
    pub fn context_version(self) -> u64 {
        field!(self.raw, context_ver)
    }

    #[allow(clippy::useless_conversion)] // `c_ulong` is 32 bits on Windows.
    pub fn idents(self) -> (u64, u64) {
        (field!(self.raw, thread_id).into(), field!(self.raw, native_thread_id).into())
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
        const FINALIZING: u32 = if cfg!(all(Py_3_13, not(Py_3_14))) { 1 << 6 } else { 1 << 5 };
        cfg!(Py_3_12) && field!(self.raw, status) & FINALIZING != 0
    }

    /// Tells apart the greenlets that are alive, without needing greenlet: each has frame storage
    /// of its own. Zero until the first frame is pushed.
    #[inline]
    pub fn frame_storage(self) -> u64 {
        let mut chunk = field!(self.raw, datastack_chunk);
        // SAFETY: a thread's chunks stay allocated while it uses any later one.
        while let Some(&previous) = unsafe { chunk.as_ref() }.filter(|link| !link.is_null()) {
            chunk = previous.cast();
        }
        chunk as u64
    }

    #[inline(always)]
    fn raw_frame(self) -> *mut RawFrame {
        #[cfg(Py_3_13)]
        return field!(self.raw, current_frame);
        #[cfg(not(Py_3_13))]
        {
            let cframe = field!(self.raw, cframe);
            field!(cframe, current_frame)
        }
    }

    #[inline(always)]
    pub fn frame_address(self) -> usize {
        self.raw_frame() as usize
    }

    #[inline(always)]
    pub fn activation(self, code: *mut PyObject) -> Activation {
        Activation { code: code as usize, frame: self.frame_address() }
    }

    /// The Python frames that are running, innermost first.
    #[inline]
    pub fn frames(self) -> impl Iterator<Item = Frame<'py>> {
        let frame =
            move |raw| NonNull::new(raw).map(|raw| Frame { raw: raw.as_ptr(), py: self.py });
        std::iter::successors(frame(self.raw_frame()), move |f| frame(field!(f.raw, previous)))
            .filter(|frame| field!(frame.raw, owner) < OWNED_BY_INTERPRETER)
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

    #[inline]
    pub fn profile_function(self) -> Option<Py_tracefunc> {
        field!(self.raw, profile_function)
    }

    pub fn profile_object(self) -> Option<Bound<'py, PyAny>> {
        let object = field!(self.raw, profile_object);
        // SAFETY: the state owns a reference to the object, if it has one.
        unsafe { Bound::from_borrowed_ptr_or_opt(self.py, object) }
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
    /// Every thread of this interpreter. A state is freed only under the GIL, so each stays valid
    /// until the caller next lets Python code run.
    ///
    /// # Safety
    /// The caller must be done with them by then.
    pub unsafe fn all(py: Python<'py>) -> Vec<Self> {
        let state =
            |raw: *mut ffi::PyThreadState| (!raw.is_null()).then(|| Self { raw: raw.cast(), py });
        // SAFETY: see above.
        unsafe {
            let head = || state(ffi::PyInterpreterState_ThreadHead(ffi::PyInterpreterState_Get()));
            // A thread made by C code puts its new state first without the GIL, and only then
            // links it to the others and marks it initialized.
            let mut first = head();
            while first.is_some_and(|it| (&raw const (*it.raw).status).read_volatile() == 0) {
                std::thread::yield_now();
                first = head();
            }
            std::iter::successors(first, |it| state(ffi::PyThreadState_Next(it.raw.cast())))
                .collect()
        }
    }

    /// The calling thread's state, where it may have none.
    ///
    /// # Safety
    /// If the thread has a current state, it must hold the GIL for all of `'py`.
    pub unsafe fn if_attached() -> Option<Self> {
        // SAFETY: a thread with a current state is attached.
        unsafe { (!_PyThreadState_UncheckedGet().is_null()).then(|| Self::current()) }
    }

    /// A state has a dictionary from its first event until it begins to be cleared.
    pub fn has_dictionary(self) -> bool {
        !field!(self.raw, dict).is_null()
    }

    pub fn recursion_depth(self) -> c_int {
        let [_, remaining, limit, _] = field!(self.raw, _counters);
        limit - remaining
    }

    /// Sets the profile function without running audit hooks or destructors. Gives the old object.
    pub fn swap_profiler(
        self,
        function: Option<Py_tracefunc>,
        object: Option<Bound<'py, PyAny>>,
    ) -> Option<Bound<'py, PyAny>> {
        let object = object.map_or(std::ptr::null_mut(), Bound::into_ptr);
        // SAFETY: the GIL guards these fields, and ownership of both objects moves with the pointers.
        unsafe {
            let old = (&raw mut (*self.raw).profile_object).replace(object);
            (*self.raw).profile_function = function;
            let wanted = function.is_some() || (*self.raw).trace_function.is_some();
            (*(*self.raw).cframe).use_tracing =
                if wanted && !self.is_in_callback() { 255 } else { 0 };
            Bound::from_owned_ptr_or_opt(self.py, old)
        }
    }

    #[inline]
    pub fn trace_function(self) -> Option<Py_tracefunc> {
        field!(self.raw, trace_function)
    }

    /// For use inside a callback, after which the interpreter works out afresh whether to trace.
    #[inline]
    pub fn set_trace_function(self, function: Option<Py_tracefunc>) {
        // SAFETY: the GIL guards the field.
        unsafe { (*self.raw).trace_function = function }
    }
}

/// A frame on the calling thread's stack, valid until the event being handled is over.
#[derive(Clone, Copy)]
pub struct Frame<'py> {
    raw: *mut RawFrame,
    py: Python<'py>,
}

fn untagged(reference: *mut PyObject) -> *mut PyObject {
    reference.map_addr(|address| address & !3)
}

impl<'py> Frame<'py> {
    #[inline]
    pub fn activation(self) -> Activation {
        Activation { code: self.code() as usize, frame: self.raw as usize }
    }

    #[inline]
    pub fn code(self) -> *mut PyObject {
        untagged(field!(self.raw, code))
    }

    #[inline]
    pub fn is_resumable(self) -> bool {
        field!(self.raw, owner) == OWNED_BY_GENERATOR
    }

    fn object(self, reference: *mut PyObject) -> Option<Bound<'py, PyAny>> {
        // SAFETY: a running frame keeps its code, function and locals alive.
        unsafe { Bound::from_borrowed_ptr_or_opt(self.py, untagged(reference)) }
    }

    pub fn code_object(self) -> Option<Bound<'py, PyAny>> {
        self.object(field!(self.raw, code))
    }

    pub fn function(self) -> Option<Bound<'py, PyAny>> {
        self.object(field!(self.raw, function))
    }

    /// `self`, for a method.
    ///
    /// # Safety
    /// The frame's code must take at least one positional argument.
    pub unsafe fn first_argument(self) -> Option<Bound<'py, PyAny>> {
        let argument = self.object(field!(self.raw, first_local))?;
        // SAFETY: `argument` is alive, and `PyCell_Get` gives a new reference or null.
        unsafe {
            match ffi::PyCell_Check(argument.as_ptr()) {
                0 => Some(argument),
                _ => Bound::from_owned_ptr_or_opt(self.py, ffi::PyCell_Get(argument.as_ptr())),
            }
        }
    }

    /// The opcode being executed, and its argument.
    #[cfg(not(Py_3_12))]
    #[inline]
    pub fn instruction(self) -> [u8; 2] {
        // SAFETY: a frame that has an event has started, so this points into its bytecode.
        unsafe { *(*self.raw).instruction }
    }
}

pub fn verify(py: Python<'_>) -> PyResult<()> {
    let state = State::of(py);
    // SAFETY: the thread is attached, and each call takes only its own state.
    let (id, dict, interp) = unsafe {
        let id = ffi::PyThreadState_GetID(state.raw.cast());
        (id, ffi::PyThreadState_GetDict(), ffi::PyInterpreterState_Get())
    };
    let state_matches = (state.id(), field!(state.raw, dict), field!(state.raw, interp))
        == (id as u64, dict, interp);
    if state_matches && !state.is_in_main_interpreter() {
        return Err(PyImportError::new_err(
            "yappi_rs profiles the main interpreter only, and cannot be imported in a subinterpreter",
        ));
    }
    if state_matches && frames_match(py)? {
        return Ok(());
    }
    Err(PyImportError::new_err(
        "this interpreter's internals differ from those that yappi_rs was built for; \
         reinstall yappi_rs with this Python",
    ))
}

/// Has a Python function call back, and compares what we read of its frame with the truth.
fn frames_match(py: Python<'_>) -> PyResult<bool> {
    let check = pyo3::types::PyCFunction::new_closure(py, None, None, |args, _| {
        let (function, frame) = (args.get_item(0)?, State::of(args.py()).raw_frame());
        let code = function.getattr("__code__")?;
        let found = [field!(frame, function), field!(frame, code), field!(frame, first_local)];
        PyResult::Ok(found.map(untagged) == [function.as_ptr(), code.as_ptr(), function.as_ptr()])
    })?;
    let scratch = pyo3::types::PyDict::new(py);
    let function = py.eval(c"lambda itself, check: check(itself)", Some(&scratch), None)?;
    function.call1((&function, check))?.is_truthy()
}
