//! Setting and resetting the tag and capture in force.

use pyo3::prelude::*;

pub use crate::hook::attribution::marks::with_current;
use crate::hook::attribution::{follow_marks, marks};
use crate::hook::cpython::{State, context_variable};
use crate::recorder::Marks;

/// Changes them in the current context, and gives the token that undoes that.
pub fn set(py: Python<'_>, new: Marks) -> PyResult<Py<PyAny>> {
    let token = marks::set(py, new)?;
    follow_marks(State::of(py));
    Ok(token.unbind())
}

/// Undoes [`set`]. Gives `false` if that was called in another context, which is left as it is.
pub fn reset(token: &Bound<'_, PyAny>) -> bool {
    let done = context_variable::reset(token);
    follow_marks(State::of(token.py()));
    done
}
