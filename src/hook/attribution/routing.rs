//! The framework's own object for each open request, from which the middleware reads the route.
//!
//! The middleware cannot find it by itself once the handler has gone, or if that runs on another thread.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::timed;
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::{Frame, door};

/// By the id of the request's capture. Unlike a lock of ours, a dictionary survives a fork.
static REQUESTS: OnceLock<Py<PyDict>> = OnceLock::new();

pub fn initialize(py: Python<'_>) {
    let _ = REQUESTS.set(PyDict::new(py).unbind());
}

/// `frame` has the `Routing` trigger. Only a capture's first request object is kept, since a view may make requests
/// of its own.
pub fn note_argument(frame: Frame<'_>) -> Option<()> {
    let request = frame.argument(1).filter(|it| !it.is_none())?;
    let py = request.py();
    let id = timed::request_without_route(py)?;
    let requests = REQUESTS.get()?.bind(py);
    let is_noted = or_none(py, requests.contains(id))?;
    if is_noted { None } else { or_none(py, requests.set_item(id, request)) }
}

pub fn find(py: Python<'_>, capture: u64) -> Option<Bound<'_, PyAny>> {
    let requests = Some(REQUESTS.get()?.bind(py)).filter(|it| !it.is_empty())?;
    or_none(py, requests.get_item(capture))?
}

/// Call once the capture has its route or has closed, so that nothing more is noted for it.
pub fn forget(py: Python<'_>, capture: u64) {
    if let Some((request, requests)) = find(py, capture).zip(REQUESTS.get()) {
        or_none(py, requests.bind(py).del_item(capture));
        door::release(request);
    }
}
