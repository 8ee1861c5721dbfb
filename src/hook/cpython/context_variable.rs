//! Our `contextvars` variables.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::prelude::*;

use super::door;

pub struct Variable(OnceLock<Py<PyAny>>);

/// The labels in force.
pub static LABELS: Variable = Variable(OnceLock::new());
/// The latest request that a budget has only timed.
pub static TIMED_REQUEST: Variable = Variable(OnceLock::new());

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    LABELS.initialize(py, c"yappi_rs.labels")?;
    TIMED_REQUEST.initialize(py, c"yappi_rs.timed_request")
}

impl Variable {
    fn initialize(&self, py: Python<'_>, name: &CStr) -> PyResult<()> {
        // SAFETY: the name is a C string, and the result is a new reference or null.
        let variable = unsafe {
            Bound::from_owned_ptr_or_err(py, ffi::PyContextVar_New(name.as_ptr(), null_mut()))
        };
        let _ = self.0.set(variable?.unbind());
        Ok(())
    }

    #[inline]
    fn as_ptr(&self) -> *mut ffi::PyObject {
        self.0.get().expect("set at import").as_ptr()
    }

    /// Runs no Python code. The context holds another reference, so dropping this one frees nothing.
    #[inline]
    pub fn get<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        let mut value = null_mut();
        // SAFETY: the variable is alive, and `value` gets a new reference or stays null.
        unsafe {
            ffi::PyContextVar_Get(self.as_ptr(), null_mut(), &mut value);
            Bound::from_owned_ptr_or_opt(py, value)
        }
    }

    pub fn set(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        // SAFETY: both objects are alive, and the result is a new reference or null.
        unsafe {
            let token = door::pass2(ffi::PyContextVar_Set, self.as_ptr(), value.as_ptr());
            Bound::from_owned_ptr_or_err(value.py(), token).map(door::release)
        }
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
