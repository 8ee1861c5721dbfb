//! Python's processes and their pools.

use super::entry::IdleState::*;
use super::entry::{Library, Trigger};

pub const LIBRARY: Library = Library {
    package: "multiprocessing",
    idle_states: &[
        (
            Serving,
            &["worker", "*._feed", "*._handle_workers", "*._handle_tasks", "*._handle_results"],
        ),
        (Working, &["mapstar", "starmapstar"]),
        (Joining, &["wait", "*.join", "*.get", "*.wait", "*.next"]),
    ],
    triggers: &[(Trigger::BeginProcess, &["multiprocessing.process:BaseProcess._bootstrap"])],
    keeps_idle_state: true,
    has_thread_pools: true,
    process_pools: &["multiprocessing.pool"],
    forks_for_pools: true,
    ..Library::EMPTY
};
