//! Celery's fork of multiprocessing.

use super::entry::IdleState::*;
use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "billiard",
    idle_states: &[(Serving, &["Worker.workloop", "Worker._do_exit"])],
    has_thread_pools: true,
    process_pools: &["billiard.pool"],
    forks_for_pools: true,
    ..Library::EMPTY
};
