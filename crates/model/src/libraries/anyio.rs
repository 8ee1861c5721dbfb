//! anyio, and so Starlette's and FastAPI's tasks and thread pool.

use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "anyio",
    roles: &[
        (Loop, &["run", "WorkerThread.run"]),
        (Runner, &["*._run_coro", "*.wrapper"]),
        (Timer, &["sleep*", "*.sleep*"]),
        (Outside, &["*Socket*", "*socket*:*"]),
        (Join, &["as_completed", "run_sync", "*.exception", "*.__aexit__"]),
        (Receive, &["*.receive"]),
        (Signal, &["*.wait", "*.wait_for"]),
    ],
    lock_waits: &["*.acquire", "*.acquire_on_behalf_of"],
    triggers: &[(
        TaskOfCaller(&["wrapper_coro", "coro"]),
        &["anyio._backends._asyncio:TaskState.__init__"],
    )],
    has_thread_pools: true,
    ..Library::EMPTY
};
