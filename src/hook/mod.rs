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

mod builtins;
mod callbacks;
mod cell;
mod code;
mod code_cache;
pub mod control;
pub mod engine;
mod events;
mod greenlets;
pub mod instances;
mod interpreter;
pub mod lines;
pub mod marks;
#[cfg(Py_3_12)]
mod monitoring;
mod names;
pub mod objects;
pub mod probes;
pub mod reading;
mod refresh;
mod setprofile;
mod store;
mod thread;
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
