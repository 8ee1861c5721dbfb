//! Marks the work of a request that a budget only times. That happens on most requests, so it takes one assignment to
//! a context variable, and no labels. The mark is never taken off, but lapses as its request ends.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_recorder::next_serial;

use super::labels;
use crate::hook::cpython::context_variable::TIMED_REQUEST;

#[pyclass(frozen, module = "yappi_rs._core", name = "_TimedRequest")]
pub struct Mark {
    /// No capture has the same.
    pub id: u64,
    pub has_route: AtomicBool,
    pub has_ended: AtomicBool,
}

pub fn initialize(py: Python<'_>) {
    py.get_type::<Mark>();
}

#[inline]
pub fn mark_current_context(py: Python<'_>) -> PyResult<Py<Mark>> {
    let mark = Bound::new(
        py,
        Mark { id: next_serial(), has_route: false.into(), has_ended: false.into() },
    )?;
    labels::note_use();
    TIMED_REQUEST.set(mark.as_any()).map(|()| mark.unbind())
}

/// For a forked child that does not work for the request in which it was forked.
pub fn end_current(py: Python<'_>) -> Option<()> {
    let mark = TIMED_REQUEST.get(py)?.cast_into_exact::<Mark>().ok()?;
    mark.get().has_ended.store(true, Relaxed);
    Some(())
}

/// Of the open request that the caller works for: its id, and whether it has its route.
#[inline]
pub fn current(py: Python<'_>) -> Option<(u64, bool)> {
    let mark = TIMED_REQUEST.get(py)?.cast_into_exact::<Mark>().ok()?;
    let Mark { id, has_route, has_ended } = mark.get();
    (!has_ended.load(Relaxed)).then(|| (*id, has_route.load(Relaxed)))
}

/// The id of the request that the caller works for, timed or recorded, if it is open and has no route.
#[inline]
pub fn request_without_route(py: Python<'_>) -> Option<u64> {
    let recorded = labels::with_current(py, |it| it.request_without_route());
    recorded.or_else(|| current(py).filter(|it| !it.1).map(|it| it.0))
}
