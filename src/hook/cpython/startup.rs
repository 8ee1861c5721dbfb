//! What `yrs run` changes in an interpreter that is starting.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// Has `function` called once Python has finalized, and flushed its streams.
pub fn call_after_finalizing(_attached: Python<'_>, function: extern "C" fn()) {
    // SAFETY: the function is this library's, which Python never unloads.
    unsafe { ffi::Py_AtExit(Some(function)) };
}

/// Sets an entry of `sys.flags` to one.
pub fn set_flag(flags: &Bound<'_, PyTuple>, position: usize) -> PyResult<()> {
    let (old, one) = (flags.get_item(position)?, 1_i32.into_pyobject(flags.py())?);
    // SAFETY: the position is in range. The tuple takes the new reference and gives up the old, as
    // when the interpreter sets its flags itself. No code of the program's has run, to be reading it.
    unsafe {
        ffi::PyTuple_SET_ITEM(flags.as_ptr(), position as _, one.into_ptr());
        ffi::Py_DecRef(old.as_ptr());
    }
    Ok(())
}
