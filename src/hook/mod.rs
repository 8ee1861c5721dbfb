//! The boundary with the interpreter: events in, recorder calls out.
//!
//! ```text
//! monitoring | setprofile | probes -> events -> the thread's recording
//!                                       '-> refresh, code, builtins, instances (when not steady)
//! ```
//!
//! Three rules hold throughout:
//!
//! 1. Every function here runs on a thread that is attached to the main interpreter.
//! 2. No Python code runs, and no thread detaches, while one of our locks is held. So our locks
//!    cannot deadlock with the GIL or with stopping the world, and user code may call the API
//!    from anywhere. The control lock, which is waited for detached, is the one exception.
//! 3. Locks are taken in this order: the archive, one thread's cell, anything else.

#[path = "events/builtins.rs"]
mod builtins;
#[path = "tables/callbacks.rs"]
mod callbacks;
#[path = "cpython/cell.rs"]
mod cell;
#[path = "events/learning.rs"]
mod code;
#[path = "tables/code_cache.rs"]
mod code_cache;
#[path = "control/lifecycle.rs"]
pub mod control;
#[path = "state/engine.rs"]
pub mod engine;
#[path = "events/calls.rs"]
mod events;
#[path = "attribution/greenlets.rs"]
mod greenlets;
#[path = "attribution/instances.rs"]
pub mod instances;
#[path = "cpython/state.rs"]
mod interpreter;
#[path = "events/lines.rs"]
pub mod lines;
#[path = "attribution/marks.rs"]
pub mod marks;
#[cfg(Py_3_12)]
#[path = "sources/monitoring.rs"]
mod monitoring;
#[path = "attribution/names.rs"]
mod names;
#[path = "cpython/objects.rs"]
pub mod objects;
#[path = "sources/probes.rs"]
pub mod probes;
#[path = "control/reading.rs"]
pub mod reading;
#[path = "attribution/refresh.rs"]
mod refresh;
#[path = "sources/setprofile/mod.rs"]
mod setprofile;
#[path = "state/store.rs"]
mod store;
#[path = "state/thread.rs"]
mod thread;
#[path = "../watchdog/mod.rs"]
pub mod watchdog;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;

static FAILED: AtomicBool = AtomicBool::new(false);

/// Runs code that the interpreter called directly, and that must not unwind into it.
#[inline(always)]
fn contain(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        FAILED.store(true, Relaxed);
    }
}

/// Prepares the hooks, or says why this interpreter cannot be profiled.
pub fn initialize(py: Python<'_>) -> PyResult<()> {
    interpreter::verify(py)?;
    objects::initialize(py)?;
    marks::initialize(py)?;
    setprofile::initialize(py);
    engine::initialize();
    Ok(())
}
