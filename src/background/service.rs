//! A user of the background thread.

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
    /// Does what is due, on the thread, and says how soon to be called again. `request` is the number
    /// that a client has sent.
    fn serve(&self, dormancy: &mut Dormancy, request: Option<u64>) -> Duration;

    /// Runs `work`, which forks or needs a single thread, with no helper waiting for the GIL.
    fn without_helpers_in_python(&self, _py: Python<'_>, work: &dyn Fn()) {
        work();
    }
    /// The thread is back after such work.
    fn after_pause(&self) {}

    // These three are called from `pthread_atfork`.
    fn before_fork(&self);
    fn in_forking_parent(&self) {}
    fn in_forked_child(&self);
    /// The child has shown that it goes on running Python. No Python code may run in this.
    fn start_in_child(&self);
    /// Python knows of the fork, and is running its own hooks in the child.
    fn after_python_fork(&self, py: Python<'_>) -> Fallible<()>;
}

/// The agent's and the listener's, in order of arrival.
pub(super) static SERVICES: [OnceLock<&dyn Service>; 2] = [const { OnceLock::new() }; _];

pub(super) fn services() -> impl Iterator<Item = &'static dyn Service> {
    SERVICES.iter().filter_map(OnceLock::get).copied()
}
