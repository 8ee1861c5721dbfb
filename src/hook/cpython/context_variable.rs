//! The `contextvars` variable that holds the labels in force.

use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::prelude::*;

use super::door;

static VARIABLE: OnceLock<Py<PyAny>> = OnceLock::new();

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    // SAFETY: the name is a C string, and the result is a new reference or null.
    let variable = unsafe {
        let variable = ffi::PyContextVar_New(c"yappi_rs.labels".as_ptr(), null_mut());
        Bound::from_owned_ptr_or_err(py, variable)
    };
    let _ = VARIABLE.set(variable?.unbind());
    Ok(())
}

#[inline]
fn variable() -> *mut ffi::PyObject {
    VARIABLE.get().expect("set at import").as_ptr()
}

/// Runs no Python code. The context holds another reference, so dropping this one frees nothing.
#[inline]
pub fn get(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    let mut value = null_mut();
    // SAFETY: the variable is alive, and `value` gets a new reference or stays null.
    unsafe {
        ffi::PyContextVar_Get(variable(), null_mut(), &mut value);
        Bound::from_owned_ptr_or_opt(py, value)
    }
}

pub fn set(value: &Bound<'_, PyAny>) -> PyResult<()> {
    // SAFETY: both objects are alive, and the result is a new reference or null.
    unsafe {
        let token = door::pass2(ffi::PyContextVar_Set, variable(), value.as_ptr());
        Bound::from_owned_ptr_or_err(value.py(), token).map(door::release)
    }
}

/// Runs `work` in another context. `None` if the object is no context, or is in use.
pub fn within<R>(context: &Bound<'_, PyAny>, work: impl FnOnce() -> R) -> Option<R> {
    // SAFETY: the object is alive, and the context is left only if it has been entered.
    unsafe {
        if ffi::PyContext_Enter(context.as_ptr()) < 0 {
            ffi::PyErr_Clear();
            return None;
        }
        let result = work();
        ffi::PyContext_Exit(context.as_ptr());
        Some(result)
    }
}
