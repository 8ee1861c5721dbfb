//! anyio, and so Starlette's and FastAPI's tasks and thread pool.

use super::entry::IdleState::*;
use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "anyio",
    roles: &[
        (Loop, &["run", "WorkerThread.run"]),
        (Runner, &["*._run_coro", "*.wrapper"]),
        (Outside, &["sleep*", "*.sleep*", "*Socket*", "*socket*:*"]),
        (Join, &["as_completed", "run_sync", "*.exception", "*.__aexit__"]),
        (Signal, &["*.wait", "*.wait_for", "*.get", "*.receive"]),
    ],
    idle_states: &[(Acquiring, &["*.acquire"])],
    producers: &["*.send", "*.send_nowait"],
    triggers: &[(
        TaskOfCaller(&["wrapper_coro", "coro"]),
        &["anyio._backends._asyncio:TaskState.__init__"],
    )],
    has_thread_pools: true,
    ..Library::EMPTY
};
