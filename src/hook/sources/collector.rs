//! The garbage collector's beginnings and ends, from an entry of ours in `gc.callbacks`.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};

use crate::hook::attribution::threads;
use crate::hook::cpython::objects::{direct_callable, or_none};
use crate::hook::cpython::{State, contain, door};
use crate::hook::state::wait_source::IS_WATCHING;

/// The list that the interpreter calls, and our entry.
static CALLBACKS: OnceLock<(Py<PyList>, Py<PyAny>)> = OnceLock::new();

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    let list = door::import(py, c"gc", c"callbacks")?.cast_into::<PyList>();
    // A program that has put something else under that name has hidden the real list.
    if let Ok(list) = list {
        let _ = CALLBACKS.set((list.unbind(), direct_callable(py, on_collection)?));
    }
    Ok(())
}

unsafe extern "C" fn on_collection(
    _callable: *mut PyObject,
    arguments: *const *mut PyObject,
    count: usize,
    _keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: vectorcall's contract: the thread is attached, and there are `count` live arguments.
    let (state, phase) = unsafe {
        let state = State::current();
        let has_phase = ffi::PyVectorcall_NARGS(count) > 0;
        (state, has_phase.then(|| Borrowed::from_ptr(state.py, *arguments)))
    };
    contain(|| {
        let is_start = phase.is_some_and(|it| it.cast::<PyString>().is_ok_and(|it| *it == "start"));
        let is_wanted = IS_WATCHING.load(Relaxed) && !door::is_finalizing();
        if is_wanted
            && let Some(thread) = threads::known(state)
            && let Some(recording) = thread.lock(state.py).recording()
        {
            recording.clocked.set_collecting(is_start);
        }
    });
    state.py.None().into_ptr()
}

fn position(py: Python<'_>) -> Option<usize> {
    let (list, ours) = CALLBACKS.get()?;
    list.bind(py).iter().position(|entry| entry.is(ours))
}

pub fn is_installed(py: Python<'_>) -> bool {
    position(py).is_some()
}

pub fn install(py: Python<'_>) {
    if let Some((list, ours)) = CALLBACKS.get().filter(|_| !is_installed(py)) {
        or_none(py, list.bind(py).append(ours));
    }
}

/// The interpreter may be half way through the list. With two entries after ours, taking ours out
/// could have it skip one, so ours then stays and does nothing.
pub fn remove(py: Python<'_>) {
    let found = CALLBACKS.get().zip(position(py));
    if let Some(((list, _), at)) = found.filter(|((list, _), at)| list.bind(py).len() <= at + 2) {
        or_none(py, list.bind(py).del_item(at));
    }
}
