//! waitress's loop and its pool of threads.

use super::entry::IdleState::*;
use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "waitress",
    idle_states: &[(Serving, &["loop", "*.handler_thread"]), (Working, &["*.service"])],
    has_thread_pools: true,
    ..Library::EMPTY
};
