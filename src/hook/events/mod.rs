//! What each event does, whichever source delivered it.
//!
//! The inlined functions are the steady state. Each falls back on a slow path that handles every case.

pub mod builtins;
pub mod calls;
pub mod compiled;
#[cfg(Py_3_12)]
pub mod fast;
pub mod learning;
#[cfg(Py_3_12)]
pub mod light;
pub mod methods;
mod muting;
pub mod operations;
pub mod requests;
mod spawns;
mod wakeups;
