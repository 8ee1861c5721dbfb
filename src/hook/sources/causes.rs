//! Switches the sources of the causes of waiting, and of the collector's time, on and off.

use std::sync::atomic::Ordering::SeqCst;

use pyo3::prelude::*;
use yrs_model::MissingMeasures;

use super::{blocking, collector};
use crate::hook::cpython::stack_traces;
use crate::hook::state::wait_source::{DOUBTFUL_IO_NS, IS_TIMING, IS_WATCHING};
use crate::hook::state::wait_state::MIN_TIMELINE_NS;
use crate::hook::tables::Options;

/// With more time than this that may be either I/O or preemption, the two are not told apart at all.
const MOST_DOUBT_NS: u64 = 10_000_000;

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    blocking::initialize(py);
    collector::initialize(py)
}

/// Turns the timing of waits on if `options` ask for it, and otherwise off. Hold the control lock.
pub fn switch(py: Python<'_>, options: Option<&Options>) {
    let options = options.filter(|it| !it.skips_causes);
    if options.is_some() {
        stack_traces::note_main_module(py);
        blocking::bind();
        collector::install(py);
        IS_WATCHING.store(true, SeqCst);
    } else {
        IS_WATCHING.store(false, SeqCst);
        blocking::unbind();
        collector::remove(py);
        DOUBTFUL_IO_NS.store(0, SeqCst);
    }
    let timeline = options.and_then(|it| it.timeline).filter(|_| IS_TIMING.load(SeqCst));
    MIN_TIMELINE_NS.store(timeline.map_or(0, |least| least.max(1)), SeqCst);
}

/// What is wanted now and is not being measured, as far as can be told with or without the GIL.
pub fn lacks(py: Option<Python<'_>>) -> Vec<MissingMeasures> {
    if !IS_WATCHING.load(SeqCst) {
        return Vec::new();
    }
    let is_removed = py.is_some_and(|py| !collector::is_installed(py));
    let lacks = [
        blocking::failure().map(MissingMeasures::of_causes),
        is_removed.then(|| {
            MissingMeasures::of_collections("the program removed our entry from gc.callbacks")
        }),
        (DOUBTFUL_IO_NS.load(SeqCst) > MOST_DOUBT_NS).then(MissingMeasures::of_run_delay),
    ];
    // Another thread may switch the sources off while we look.
    if IS_WATCHING.load(SeqCst) { lacks.into_iter().flatten().collect() } else { Vec::new() }
}
