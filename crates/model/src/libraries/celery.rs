//! The loops in which Celery's workers wait for jobs.

use super::entry::IdleState::*;
use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "celery",
    idle_states: &[
        (Serving, &["asynloop", "synloop"]),
        (Working, &["build_tracer.<locals>.trace_task"]),
    ],
    ..Library::EMPTY
};
