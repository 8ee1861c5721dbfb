//! The boundary with the interpreter: events in, recorder calls out.
//!
//! Each layer imports only from those below it:
//!
//! ```text
//! control      what the bindings ask for
//! sources      where events come from
//! events       what each event does
//! attribution  whose work it is
//! state        the engine, the store and the threads
//! tables       options, callbacks and caches
//! cpython      layouts and raw calls
//! ```
//!
//! Three rules hold throughout:
//!
//! 1. Every function here runs on a thread that is attached to the main interpreter, unless it
//!    takes an `Access` or a `DetachedReader`.
//! 2. No Python code runs, and no thread detaches, while one of our locks is held. So our locks
//!    cannot deadlock with the GIL or with stopping the world, and user code may call the API
//!    from anywhere. The control lock, which is waited for detached, is the one exception.
//! 3. Locks are taken in this order: the ledger, one thread's cell, anything else.

mod attribution;
pub mod control;
#[allow(unsafe_code)]
pub mod cpython;
pub mod events;
#[allow(unsafe_code)]
pub mod sources;
mod state;
pub mod tables;

use pyo3::prelude::*;
pub use state::{engine, may_be_running, may_have_budget};

/// Prepares the hooks, or says why this interpreter cannot be profiled.
pub fn initialize(py: Python<'_>) -> PyResult<()> {
    yrs_system::memory::initialize();
    cpython::initialize(py)?;
    attribution::labels::initialize(py);
    attribution::routing::initialize(py);
    attribution::timed::initialize(py);
    sources::initialize(py)?;
    state::initialize();
    cpython::fork::call_in_child(|alone| {
        cpython::DetachedReader::forget_inherited(alone);
        engine().abandon(alone);
        attribution::threads::forget_inherited(alone);
    });
    Ok(())
}
