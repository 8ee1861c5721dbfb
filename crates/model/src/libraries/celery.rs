//! Celery's jobs, and the loops in which its workers wait for them.

use super::entry::IdleState::*;
use super::entry::Trigger::*;
use super::entry::{Library, RequestKind};

pub const LIBRARY: Library = Library {
    package: "celery",
    idle_states: &[
        (Serving, &["asynloop", "synloop"]),
        (Working, &["build_tracer.<locals>.trace_task"]),
    ],
    triggers: &[(
        Request(RequestKind::Celery),
        &["celery.app.trace:build_tracer.<locals>.trace_task"],
    )],
    ..Library::EMPTY
};
