//! trio's tasks and its cache of threads.

use super::entry::IdleState::*;
use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "trio",
    roles: &[
        (Loop, &["run", "unrolled_run", "Runner.init", "Runner.close", "WorkerThread._work"]),
        (Runner, &["*.worker_fn", "*.wrapper"]),
        (Outside, &["sleep*", "*Socket*", "*socket*:*"]),
        (Join, &["to_thread_run_sync", "*.__aexit__"]),
        (Signal, &["*.wait", "*.get", "*.receive"]),
    ],
    idle_states: &[(Acquiring, &["*.acquire"])],
    producers: &["*.send", "*.send_nowait", "*.put_nowait"],
    triggers: &[
        (TaskOfCaller(&["wrapper_coro", "coro"]), &["trio._util:NoPublicConstructor._create"]),
        (Job(1), &["trio._core._thread_cache:ThreadCache.start_thread_soon"]),
        (BeginClosure, &["trio._threads:to_thread_run_sync.<locals>.worker_fn"]),
    ],
    has_thread_pools: true,
    ..Library::EMPTY
};
