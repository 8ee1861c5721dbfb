//! Celery's fork of multiprocessing.

use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "billiard",
    has_thread_pools: true,
    process_pools: &["billiard.pool"],
    forks_for_pools: true,
    ..Library::EMPTY
};
