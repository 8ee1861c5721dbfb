//! An intercepted builtin's arguments, as that builtin will take them.

use std::ffi::{CStr, OsString};
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::hook::cpython::door;
use crate::hook::cpython::intercept::Call;
use crate::hook::cpython::objects::{system_string, wide_int};
use crate::hook::cpython::support::call_unseen;

// These builtins are kept as they were before the program could replace them.
static FSPATH: OnceLock<Py<PyAny>> = OnceLock::new();
static INDEX: OnceLock<Py<PyAny>> = OnceLock::new();

/// `system` is the module behind `os`.
pub fn initialize(py: Python<'_>, system: &CStr) -> PyResult<()> {
    let _ = FSPATH.set(door::import(py, system, c"fspath")?.unbind());
    let _ = INDEX.set(door::import(py, c"_operator", c"index")?.unbind());
    Ok(())
}

/// These conversions return `None` if the builtin will refuse the argument.
pub fn number(call: &Call<'_>, position: usize, name: &str) -> Option<i128> {
    let argument = call.argument(position, name)?;
    wide_int(&call_unseen(INDEX.get()?.bind(call.py), [&argument]).ok()?)
}

pub fn word(argument: &Bound<'_, PyAny>) -> Option<OsString> {
    system_string(&call_unseen(FSPATH.get()?.bind(argument.py()), [argument]).ok()?)
}

pub fn words(argument: &Bound<'_, PyAny>) -> Option<Vec<OsString>> {
    match argument.cast::<PyList>() {
        Ok(list) => list.iter().map(|it| word(&it)).collect(),
        Err(_) => argument.cast::<PyTuple>().ok()?.iter().map(|it| word(&it)).collect(),
    }
}
