//! The tag and capture in force, kept in a context variable so that they follow tasks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::hook::cpython::context_variable;
use crate::recorder::Marks;

#[pyclass(frozen, module = "yappi_rs._core", name = "_Marks")]
struct Stored(Marks);

static IN_USE: AtomicBool = AtomicBool::new(false);

pub fn initialize(py: Python<'_>) {
    py.get_type::<Stored>();
}

/// Whether any have been set in this process.
#[inline]
pub fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// Runs no Python code, so a lock may be held.
#[inline]
pub fn with_current<R>(py: Python<'_>, use_marks: impl FnOnce(&Marks) -> R) -> R {
    let value = context_variable::get(py);
    match value.as_ref().and_then(|value| value.cast_exact::<Stored>().ok()) {
        Some(stored) => use_marks(&stored.get().0),
        None => use_marks(&Marks::default()),
    }
}

/// Gives the token that undoes this. The thread's recorder has yet to be told.
pub fn set(py: Python<'_>, marks: Marks) -> PyResult<Bound<'_, PyAny>> {
    IN_USE.store(true, Relaxed);
    context_variable::set(Bound::new(py, Stored(marks))?.as_any())
}
