//! Queues between threads, through which anyio hands jobs to its workers.

use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "queue",
    roles: &[(Join, &["*.join"]), (Signal, &["*.get"])],
    producers: &["*.put", "*.put_nowait"],
    triggers: &[(JobInContext("anyio"), &["queue:Queue.put_nowait"])],
    ..Library::EMPTY
};
