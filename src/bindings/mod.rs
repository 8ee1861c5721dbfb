//! The `yappi_rs._core` module: conversions to and from Python, and no logic of its own.

mod control;
mod convert;
mod diff;
mod markers;
mod profile;
mod sheet;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::hook::initialize(module.py())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("_C_API", crate::hook::probes::c_api(module.py())?)?;
    convert::register(module)?;
    control::register(module)?;
    markers::register(module)?;
    profile::register(module)?;
    sheet::register(module)?;
    module.add_class::<diff::Diff>()?;
    // The module is private, so has no public names to list.
    module.delattr("__all__")
}
