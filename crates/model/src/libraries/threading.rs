//! Python's threads and their locks.

use super::entry::IdleState::*;
use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "threading",
    roles: &[
        (Runner, &["Thread.run", "Thread._bootstrap", "Thread._bootstrap_inner"]),
        (Join, &["_shutdown", "*.join"]),
        (Signal, &["*.wait", "*.wait_for"]),
    ],
    idle_states: &[(Joining, &["Barrier.wait"]), (Acquiring, &["*.acquire"])],
    triggers: &[
        (Wait, &["threading:Condition.wait", "threading:Thread.join"]),
        (Wake, &["threading:Condition.notify"]),
        (TakeToken, &["threading:Semaphore.acquire"]),
        (Thread, &["threading:Thread.start"]),
        (BeginThread, &["threading:Thread._bootstrap"]),
    ],
    ..Library::EMPTY
};
