//! The `yappi_rs._core` module: conversions to and from Python, and no logic of its own.

mod agent;
mod control;
mod convert;
mod diff;
#[cfg(can_listen)]
mod live;
mod markers;
mod profile;
mod requests;
mod sheet;

use pyo3::prelude::*;
use pyo3::types::PyBool;

use crate::hook::cpython::{door, exceptions};

#[pymodule(gil_used = false)]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::hook::initialize(module.py())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("_C_API", crate::hook::sources::c_api::c_api(module.py())?)?;
    exceptions::register(module)?;
    agent::register(module)?;
    control::register(module)?;
    module.add("CAN_LISTEN", cfg!(can_listen))?;
    #[cfg(can_listen)]
    live::register(module)?;
    markers::register(module)?;
    profile::register(module)?;
    requests::register(module)?;
    module.add_class::<sheet::Sheet>()?;
    module.add_class::<diff::Diff>()?;
    fill_once_locks(module)?;
    // The module is private, so has no public names to list.
    module.delattr("__all__")
}

/// PyO3 fills two of its once-locks on first use, waiting for the GIL while it holds them. A child
/// forked at that moment would hang on them, so they are used now: to convert a 128-bit integer, and
/// to report a bad argument.
fn fill_once_locks(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let wide = i128::MAX.into_pyobject(module.py())?;
    wide.extract::<i128>()?;
    // The refusal must be Python's own. On 3.15 PyO3 cannot finish one of its own during `site`.
    let (no, none) = (PyBool::new(module.py(), false), module.py().None().into_bound(module.py()));
    let _refusal = door::call(&module.getattr("read")?, [no.as_any(), &none, module.as_any()]);
    Ok(())
}
