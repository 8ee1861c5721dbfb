//! Checks our layouts against the public API. No pointer is followed before it has been checked.

use pyo3::exceptions::PyImportError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict};

use super::door;
use super::layout::{
    BEING_CLEARED, OWNED_BY_GENERATOR, OWNED_BY_INTERPRETER, OWNED_BY_THREAD, RawCode, RawFrame,
    RawFrameObject, bytecode_offset, field, untagged,
};
use super::state::State;

pub fn verify(py: Python<'_>) -> PyResult<()> {
    let state = State::of(py);
    let matches = fields_match(state);
    // Our statics would be shared between interpreters.
    if matches && !state.is_in_main_interpreter() {
        return Err(PyImportError::new_err(
            "yappi_rs profiles the main interpreter only, and cannot be imported in a subinterpreter",
        ));
    }
    if matches && status_matches(state) && frames_match(py)? {
        return Ok(());
    }
    Err(PyImportError::new_err(
        "this interpreter's internals differ from those that yappi_rs was built for; \
         reinstall yappi_rs with this Python",
    ))
}

fn fields_match(state: State<'_>) -> bool {
    // SAFETY: the thread is attached, and each call takes only its own state.
    let (id, dict, interp) = unsafe {
        let id = ffi::PyThreadState_GetID(state.raw.cast());
        (id, ffi::PyThreadState_GetDict(), ffi::PyInterpreterState_Get())
    };
    let tracing = || field!(state.raw, tracing);
    (state.id(), field!(state.raw, dict), field!(state.raw, interp)) == (id as u64, dict, interp)
        && state.untraced(tracing) == tracing() + 1
}

/// A running thread has every bit below [`BEING_CLEARED`], bar two, and none from there up.
fn status_matches(state: State<'_>) -> bool {
    const UNBOUND: u32 = 1 << 2;
    const IS_GILSTATE: u32 = 1 << 3;
    let status = field!(state.raw, status);
    match cfg!(Py_3_12) {
        true => status | IS_GILSTATE == (BEING_CLEARED - 1) & !UNBOUND,
        false => status == 1,
    }
}

/// Has a function and a generator call back, and compares their frames with what the public API says.
fn frames_match(py: Python<'_>) -> PyResult<bool> {
    let check = PyCFunction::new_closure(py, None, None, |arguments, _| {
        let (function, is_generator) = (arguments.get_item(0)?, arguments.get_item(1)?.extract()?);
        frame_matches(&function, is_generator)
    })?;
    let source = c"lambda check, \
        plain=lambda itself, check: check(itself, False), \
        generator=lambda itself, check: (yield check(itself, True)): \
        plain(plain, check) and next(generator(generator, check))";
    #[allow(clippy::disallowed_methods)] // It only defines functions.
    let caller = py.eval(source, Some(&PyDict::new(py)), None)?;
    door::call(&caller, [&check])?.extract()
}

fn frame_matches(function: &Bound<'_, PyAny>, is_generator: bool) -> PyResult<bool> {
    let state = State::of(function.py());
    // SAFETY: the thread is attached and inside two Python calls. A running frame keeps its object
    // alive, so the reference that `PyFrame_GetBack` gives can go at once.
    let [object, caller_object] = unsafe {
        let object = ffi::PyEval_GetFrame();
        let back = if object.is_null() { object } else { ffi::PyFrame_GetBack(object) };
        Bound::from_owned_ptr_or_err(state.py, back.cast())?;
        [object, back].map(|it| it.cast::<RawFrameObject>())
    };
    let (frame, caller) = (field!(object, frame), field!(caller_object, frame));
    #[cfg(not(Py_3_13))]
    if !is_on_our_stack(field!(state.raw, cframe).addr()) {
        return Ok(false);
    }
    if state.raw_frame() != frame {
        return Ok(false);
    }
    let code = function.getattr("__code__")?;
    let found = [field!(frame, function), field!(frame, code), field!(frame, first_local)];
    let owner = if is_generator { OWNED_BY_GENERATOR } else { OWNED_BY_THREAD };
    Ok(found.map(untagged) == [function.as_ptr(), code.as_ptr(), function.as_ptr()]
        && field!(frame, object) == object.cast()
        && field!(frame, owner) == owner
        && field!(frame, globals) == function.getattr("__globals__")?.as_ptr()
        && code_matches(&code, field!(frame, instruction).addr())?
        && leads_to(frame, caller)
        && (is_generator || storage_holds(state, frame)))
}

/// `instruction` is the address that a frame of this code has reached.
fn code_matches(code: &Bound<'_, PyAny>, instruction: usize) -> PyResult<bool> {
    let raw = code.as_ptr().cast::<RawCode>();
    let objects = [
        ("co_names", field!(raw, names)),
        ("co_exceptiontable", field!(raw, exception_table)),
        ("co_filename", field!(raw, file)),
        ("co_qualname", field!(raw, qualname)),
        ("co_linetable", field!(raw, line_table)),
    ];
    let numbers = [
        ("co_flags", field!(raw, flags)),
        ("co_argcount", field!(raw, argument_count)),
        ("co_stacksize", field!(raw, stack_size)),
        ("co_firstlineno", field!(raw, first_line)),
        ("co_nlocals", field!(raw, variable_count)),
    ];
    let bytecode = raw.addr() + bytecode_offset();
    // Without a GIL a thread may run its own copy of the bytecode.
    let mut matches = cfg!(Py_GIL_DISABLED)
        || (bytecode..bytecode + code.getattr("co_code")?.len()?).contains(&instruction);
    for (name, found) in objects {
        matches &= code.getattr(name)?.as_ptr() == found;
    }
    for (name, found) in numbers {
        matches &= code.getattr(name)?.extract::<i32>()? == found;
    }
    Ok(matches)
}

/// Whether only the interpreter's own frames, which are on the C stack, lie between the two.
fn leads_to(frame: *mut RawFrame, caller: *mut RawFrame) -> bool {
    let mut previous = field!(frame, previous);
    while previous != caller {
        if !is_on_our_stack(previous.addr()) || field!(previous, owner) < OWNED_BY_INTERPRETER {
            return false;
        }
        previous = field!(previous, previous);
    }
    true
}

fn storage_holds(state: State<'_>, frame: *mut RawFrame) -> bool {
    const LARGEST_CHUNK: usize = 1 << 30;
    let (chunk, limit) = (field!(state.raw, datastack_chunk), field!(state.raw, datastack_limit));
    let order = [chunk.addr(), frame.addr(), field!(state.raw, datastack_top).addr(), limit.addr()];
    let size = limit.addr().wrapping_sub(chunk.addr());
    order.is_sorted() && size <= LARGEST_CHUNK && field!(chunk, size) == size
}

/// Whether the address is in the C frame of one of our nearer callers.
fn is_on_our_stack(address: usize) -> bool {
    const NEAR: usize = 1 << 20;
    let here = 0u8;
    address.wrapping_sub(std::hint::black_box(&raw const here).addr()) < NEAR
}
