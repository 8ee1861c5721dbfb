//! The tag and capture in force, kept in a context variable so that they follow tasks.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::ffi;
use pyo3::prelude::*;

use super::interpreter::State;
use super::refresh;
use crate::recorder::Marks;

#[pyclass(frozen, module = "yappi_rs._core", name = "_Label")]
struct Stored(Marks);

static VARIABLE: OnceLock<Py<PyAny>> = OnceLock::new();
static IN_USE: AtomicBool = AtomicBool::new(false);

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    py.get_type::<Stored>();
    // SAFETY: the name is a C string, and the result is a new reference or null.
    let variable = unsafe {
        let variable = ffi::PyContextVar_New(c"yappi_rs.marks".as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(py, variable)
    };
    let _ = VARIABLE.set(variable?.unbind());
    Ok(())
}

#[inline]
fn variable() -> *mut ffi::PyObject {
    VARIABLE.get().expect("set at import").as_ptr()
}

/// Whether any marks has been set in this process.
#[inline]
pub fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// Runs no Python code, so a lock may be held.
#[inline]
pub fn with_current<R>(py: Python<'_>, use_marks: impl FnOnce(&Marks) -> R) -> R {
    let mut value = std::ptr::null_mut();
    // SAFETY: the variable is alive, and `value` gets a new reference or stays null. The context
    // holds another reference, so dropping ours frees nothing.
    let value = unsafe {
        ffi::PyContextVar_Get(variable(), std::ptr::null_mut(), &mut value);
        Bound::from_owned_ptr_or_opt(py, value)
    };
    match value.as_ref().and_then(|value| value.cast_exact::<Stored>().ok()) {
        Some(stored) => use_marks(&stored.get().0),
        None => use_marks(&Marks::default()),
    }
}

/// Changes the marks in the current context, and gives the token that undoes that.
pub fn set(py: Python<'_>, marks: Marks) -> PyResult<Py<PyAny>> {
    IN_USE.store(true, Relaxed);
    let value = Bound::new(py, Stored(marks))?;
    // SAFETY: both objects are alive, and the result is a new reference or null.
    let token = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyContextVar_Set(variable(), value.as_ptr()))
    }?;
    refresh::follow_marks(State::of(py));
    Ok(token.unbind())
}

/// Undoes [`set`]. Gives `false` if that was called in another context, which is left as it is.
pub fn reset(token: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both objects are alive; the function checks that the token is one.
    let failed = unsafe { ffi::PyContextVar_Reset(variable(), token.as_ptr()) } != 0;
    if failed {
        drop(PyErr::take(token.py()));
    }
    refresh::follow_marks(State::of(token.py()));
    !failed
}
