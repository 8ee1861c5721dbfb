//! The few fields of CPython's thread states, frames and code that no function exposes, or none cheaply.
//!
//! Every reader of frames uses these: the hooks, stack traces, and dumps of another process. The layouts are
//! fixed within a minor version. [`verify`](super::verify) checks them against the public API at import, so
//! an interpreter that differs is refused instead of misread.

use std::ffi::{c_int, c_ulong, c_void};

use pyo3::ffi::{self, Py_tracefunc, PyObject};

#[cfg(Py_3_16)]
compile_error!("yappi_rs knows the internals of CPython 3.11 to 3.15 only");

type Pointer = *mut c_void;

#[repr(C)]
pub struct RawState {
    _links: [Pointer; 2],
    pub interp: *mut ffi::PyInterpreterState,
    #[cfg(Py_3_13)]
    _eval_breaker: usize,
    pub status: u32,
    pub counters: [c_int; COUNTERS],
    pub tracing: c_int,
    pub what_event: c_int,
    #[cfg(not(Py_3_13))]
    pub cframe: *mut RawCFrame,
    #[cfg(Py_3_13)]
    pub current_frame: *mut RawFrame,
    #[cfg(Py_3_15)]
    _remote_profiling: [usize; 3],
    pub profile_function: Option<Py_tracefunc>,
    pub trace_function: Option<Py_tracefunc>,
    pub profile_object: *mut PyObject,
    _trace_object: Pointer,
    _exceptions: [Pointer; if cfg!(Py_3_12) { 2 } else { 4 }],
    pub dict: *mut PyObject,
    _gilstate_counter: c_int,
    _async_exc: Pointer,
    pub thread_id: c_ulong,
    pub native_thread_id: c_ulong,
    _trash: [Pointer; if cfg!(Py_3_13) { 2 } else { 4 }],
    _origin_tracking_depth: c_int,
    _async_gen_hooks: [Pointer; 2],
    pub context: *mut PyObject,
    pub context_ver: u64,
    pub id: u64,
    #[cfg(not(Py_3_12))]
    _trace_info: RawTraceInfo,
    pub datastack_chunk: *mut RawChunk,
    pub datastack_top: Pointer,
    pub datastack_limit: Pointer,
}

/// A block of storage for frames.
#[repr(C)]
pub struct RawChunk {
    pub previous: *mut RawChunk,
    pub size: usize,
}

#[repr(C)]
pub struct RawFrameObject {
    _head: PyObject,
    _back: Pointer,
    pub frame: *mut RawFrame,
}

/// The bit of [`RawState::status`] that is set once a state is being cleared, from 3.12.
pub const BEING_CLEARED: u32 = if cfg!(all(Py_3_13, not(Py_3_14))) { 1 << 6 } else { 1 << 5 };

const COUNTERS: usize = if cfg!(Py_3_15) {
    7
} else if cfg!(Py_3_13) {
    6
} else {
    4
};

#[cfg(not(Py_3_13))]
#[repr(C)]
pub struct RawCFrame {
    #[cfg(not(Py_3_12))]
    pub use_tracing: u8,
    pub current_frame: *mut RawFrame,
}

#[cfg(not(Py_3_12))]
#[repr(C)]
pub struct RawTraceInfo {
    _code: Pointer,
    _bounds: [c_int; 3],
    _opaque: (usize, [Pointer; 2]),
}

/// From 3.14, references here are tagged in their low bits.
#[cfg(Py_3_12)]
#[repr(C)]
pub struct RawFrame {
    pub code: *mut PyObject,
    pub previous: *mut RawFrame,
    pub function: *mut PyObject,
    pub globals: *mut PyObject,
    _namespaces: [Pointer; 2],
    pub object: *mut ffi::PyFrameObject,
    pub instruction: *const [u8; 2],
    #[cfg(not(Py_3_14))]
    pub stack_top: c_int,
    #[cfg(Py_3_14)]
    pub stack_pointer: Pointer,
    #[cfg(all(Py_3_14, Py_GIL_DISABLED))]
    pub bytecode_index: i32,
    _return_offset: u16,
    pub owner: u8,
    pub first_local: *mut PyObject,
}

#[cfg(not(Py_3_12))]
#[repr(C)]
pub struct RawFrame {
    pub function: *mut PyObject,
    pub globals: *mut PyObject,
    _namespaces: [Pointer; 2],
    pub code: *mut PyObject,
    pub object: *mut ffi::PyFrameObject,
    pub previous: *mut RawFrame,
    pub instruction: *const [u8; 2],
    pub stack_top: c_int,
    _is_entry: bool,
    pub owner: u8,
    pub first_local: *mut PyObject,
}

/// The start of a code object. None of these fields ever changes.
#[repr(C)]
pub struct RawCode {
    _head: ffi::PyVarObject,
    _constants: Pointer,
    pub names: *mut PyObject,
    pub exception_table: *mut PyObject,
    pub flags: c_int,
    #[cfg(not(Py_3_12))]
    _warm_up: c_int,
    pub argument_count: c_int,
    _special_argument_counts: [c_int; 2],
    pub stack_size: c_int,
    pub first_line: c_int,
    /// Includes cells and free variables.
    pub variable_count: c_int,
    _other_counts: [c_int; if cfg!(Py_3_12) { 5 } else { 4 }],
    pub variable_names: *mut PyObject,
    _variable_kinds: Pointer,
    pub file: *mut PyObject,
    _name: Pointer,
    pub qualname: *mut PyObject,
    pub line_table: *mut PyObject,
}

pub const OWNED_BY_THREAD: u8 = 0;
pub const OWNED_BY_GENERATOR: u8 = 1;
/// Owners from here up mark entries into the interpreter, and have no function.
pub const OWNED_BY_INTERPRETER: u8 = 3;

/// Reads one field without making a reference to the whole, parts of which other threads write.
macro_rules! field {
    ($owner:expr, $name:ident) => {
        // SAFETY: the layout is verified, and the type that holds the pointer says why it is live.
        unsafe { (*$owner).$name }
    };
}
pub(super) use field;

pub fn untagged(reference: *mut PyObject) -> *mut PyObject {
    reference.map_addr(|address| address & !3)
}

/// The state must be live, as it must for [`field`].
#[inline(always)]
pub(super) fn innermost_frame(state: *mut RawState) -> *mut RawFrame {
    #[cfg(Py_3_13)]
    return field!(state, current_frame);
    #[cfg(not(Py_3_13))]
    {
        let cframe = field!(state, cframe);
        field!(cframe, current_frame)
    }
}

/// A state's Python frames, innermost first. They must not change while this is in use.
#[inline]
pub(super) fn frames_of(state: *mut RawState) -> impl Iterator<Item = *mut RawFrame> {
    let some = |frame: *mut RawFrame| (!frame.is_null()).then_some(frame);
    std::iter::successors(some(innermost_frame(state)), move |&it| some(field!(it, previous)))
        .filter(|&frame| field!(frame, owner) < OWNED_BY_INTERPRETER)
}

/// `None` for a frame that belongs to no function, such as the one round a specialized `__init__`.
pub(super) fn code_of(frame: *mut RawFrame) -> Option<*mut RawCode> {
    let function = untagged(field!(frame, function));
    // SAFETY: a frame keeps its function alive, and this only reads the object's type.
    let is_function = !function.is_null() && unsafe { ffi::PyFunction_Check(function) } != 0;
    is_function.then(|| untagged(field!(frame, code)).cast())
}

/// The offset of a code object's bytecode, which follows all of its fields.
pub(super) fn bytecode_offset() -> usize {
    // SAFETY: the type is static, and its size never changes.
    unsafe { ffi::PyCode_Type.tp_basicsize as usize }
}
