//! What the background thread runs: the agent, the listener and a budget's pacing.

use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;

use super::dormancy::Dormancy;
use crate::hook::cpython::exceptions::Fallible;

/// A service stays registered in forked children, and replaces its own state there.
pub trait Service: Sync {
    /// The thread runs for as long as any service needs it.
    fn needs_thread(&self) -> bool;
    /// Whether the thread should wait for clients' signals, under the name that they look for.
    fn is_listening(&self) -> bool {
        false
    }
    /// Whether a fork should wait for work that is under way on a helper.
    fn is_busy(&self) -> bool {
        false
    }
    /// Does what is due, on the background thread, and returns the longest time until the next call.
    /// `request` is the number that came with a client's wake signal.
    fn serve(&self, dormancy: &mut Dormancy, request: Option<u64>) -> Duration;

    /// Called once the thread is back after a fork, or other work that needs a single thread.
    fn after_pause(&self) {}

    // These two are called from `pthread_atfork`.
    fn before_fork(&self);
    fn in_forked_child(&self);
    /// Called once the child is known to go on running Python. Must run no Python code.
    fn start_in_child(&self);
    /// Called from Python's own fork hooks in the child.
    fn after_python_fork(&self, py: Python<'_>) -> Fallible<()>;
}

/// In order of registration.
pub(super) static SERVICES: [OnceLock<&dyn Service>; 3] = [const { OnceLock::new() }; _];

pub(super) fn services() -> impl Iterator<Item = &'static dyn Service> {
    SERVICES.iter().filter_map(OnceLock::get).copied()
}
