//! Queues between threads, through which anyio hands jobs to its workers.

use super::entry::Role::*;
use super::entry::Trigger::*;
use super::entry::{End, Library, MethodTrigger};

pub const LIBRARY: Library = Library {
    package: "queue",
    roles: &[(Join, &["*.join"]), (Receive, &["*.get"])],
    triggers: &[
        (JobInContext("anyio"), &["queue:Queue.put_nowait"]),
        (TakeItem("queue", End::First), &["queue:Queue._get"]),
        (TakeItem("queue", End::Last), &["queue:LifoQueue._get"]),
    ],
    methods: &[
        (MethodTrigger::Wait(Receive), &["_queue:SimpleQueue.get"]),
        (MethodTrigger::WakeOne, &["_queue:SimpleQueue.put", "_queue:SimpleQueue.put_nowait"]),
    ],
    ..Library::EMPTY
};
