//! trio's tasks and its cache of threads.

use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "trio",
    roles: &[
        (
            Loop,
            &[
                "run",
                "unrolled_run",
                "Runner.init",
                "Runner.close",
                "WorkerThread._work",
                "EntryQueue.task",
            ],
        ),
        (Runner, &["*.worker_fn", "*.wrapper"]),
        (Timer, &["sleep", "sleep_until"]),
        (Outside, &["*Socket*", "*socket*:*", "*.wait_readable", "*.wait_writable"]),
        (Join, &["to_thread_run_sync", "*.__aexit__"]),
        (Receive, &["*.get", "*.receive"]),
        (Signal, &["*.wait"]),
    ],
    lock_waits: &["*.acquire", "*.acquire_on_behalf_of"],
    triggers: &[
        (Reschedule, &["trio._core._run:Runner.reschedule"]),
        (Schedule, &["trio._core._entry_queue:TrioToken.run_sync_soon"]),
        (TaskOfCaller(&["wrapper_coro", "coro"]), &["trio._util:NoPublicConstructor._create"]),
        (Job(1), &["trio._core._thread_cache:ThreadCache.start_thread_soon"]),
        (BeginClosure, &["trio._threads:to_thread_run_sync.<locals>.worker_fn"]),
    ],
    has_thread_pools: true,
    ..Library::EMPTY
};
