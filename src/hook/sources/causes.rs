//! Switches the sources of the causes of waiting, and of the collector's time, on and off.

use std::sync::atomic::Ordering::SeqCst;

use pyo3::prelude::*;

use super::{blocking, collector};
use crate::hook::cpython::spots;
use crate::hook::state::witness::IS_WATCHING;
use crate::profile::Lack;

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    blocking::initialize();
    collector::initialize(py)
}

/// Hold the control lock.
pub fn switch(py: Python<'_>, is_on: bool) {
    if is_on {
        spots::note_main_module(py);
        blocking::bind();
        collector::install(py);
        IS_WATCHING.store(true, SeqCst);
    } else {
        IS_WATCHING.store(false, SeqCst);
        blocking::unbind();
        collector::remove(py);
    }
}

/// What is wanted now and is not being measured, as far as can be told with or without the GIL.
pub fn lacks(py: Option<Python<'_>>) -> Vec<Lack> {
    let look = || {
        let is_removed = py.is_some_and(|py| !collector::is_installed(py));
        let removed = || Lack::of_collections("the program removed our entry from gc.callbacks");
        blocking::failure()
            .map(Lack::of_causes)
            .into_iter()
            .chain(is_removed.then(removed))
            .collect()
    };
    // Another thread may switch them off while we look.
    IS_WATCHING.load(SeqCst).then(look).filter(|_| IS_WATCHING.load(SeqCst)).unwrap_or_default()
}
