//! An intercepted builtin's arguments, as that builtin will take them.

use std::ffi::{CStr, OsString};
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::hook::cpython::door;
use crate::hook::cpython::intercept::Call;
use crate::hook::cpython::objects::{system_string, wide_int};
use crate::hook::cpython::support::call_aside;

/// Builtins as they were before the program could replace them.
struct Originals {
    fspath: Py<PyAny>,
    index: Py<PyAny>,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

/// `system` is the module behind `os`.
pub fn initialize(py: Python<'_>, system: &CStr) -> PyResult<()> {
    let _ = ORIGINALS.set(Originals {
        fspath: door::import(py, system, c"fspath")?.unbind(),
        index: door::import(py, c"_operator", c"index")?.unbind(),
    });
    Ok(())
}

/// `None` if the builtin will refuse the argument.
fn converted<'py>(
    convert: fn(&Originals) -> &Py<PyAny>,
    argument: &Bound<'py, PyAny>,
) -> Option<Bound<'py, PyAny>> {
    call_aside(convert(ORIGINALS.get()?).bind(argument.py()), [argument]).ok()
}

pub fn number(call: &Call<'_>, position: usize, name: &str) -> Option<i128> {
    wide_int(&converted(|it| &it.index, &call.argument(position, name)?)?)
}

pub fn word(argument: &Bound<'_, PyAny>) -> Option<OsString> {
    system_string(&converted(|it| &it.fspath, argument)?)
}

pub fn words(argument: &Bound<'_, PyAny>) -> Option<Vec<OsString>> {
    match argument.cast::<PyList>() {
        Ok(list) => list.iter().map(|it| word(&it)).collect(),
        Err(_) => argument.cast::<PyTuple>().ok()?.iter().map(|it| word(&it)).collect(),
    }
}
