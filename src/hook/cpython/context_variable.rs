//! Our one `contextvars` variable.

use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::prelude::*;

use super::door;

static VARIABLE: OnceLock<Py<PyAny>> = OnceLock::new();

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    // SAFETY: the name is a C string, and the result is a new reference or null.
    let variable = unsafe {
        let variable = ffi::PyContextVar_New(c"yappi_rs.marks".as_ptr(), null_mut());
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

/// Gives the token that undoes this.
pub fn set<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: both objects are alive, and the result is a new reference or null.
    unsafe {
        let token = door::pass2(ffi::PyContextVar_Set, variable(), value.as_ptr());
        Bound::from_owned_ptr_or_err(value.py(), token)
    }
}

/// Gives `false` if the token is from another context, which is left as it is.
pub fn reset(token: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both objects are alive; the function checks that the token is one.
    unsafe {
        let failed = door::pass2(ffi::PyContextVar_Reset, variable(), token.as_ptr()) != 0;
        if failed {
            ffi::PyErr_Clear();
        }
        !failed
    }
}
