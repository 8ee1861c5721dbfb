//! asyncio. uvloop's `create_task` is compiled, so the functions that call a loop's are triggers too.
//! `_run_once` is all that is seen of a loop that was running before recording began.

use super::entry::IdleState::*;
use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "asyncio",
    roles: &[
        (Loop, &["run", "Runner.run", "Runner.close", "*.run_forever", "*.run_until_complete"]),
        (Outside, &["sleep", "*Socket*", "asyncio.streams:*"]),
        (
            Join,
            &[
                "wait",
                "as_completed",
                "to_thread",
                "*.join",
                "*.result",
                "*.exception",
                "*._wait_for_one",
                "*.__aexit__",
            ],
        ),
        (Signal, &["wait_for", "*.wait", "*.wait_for", "*.get"]),
    ],
    idle_states: &[
        (Serving, &["*._run_once"]),
        (Working, &["*._run"]),
        (Acquiring, &["*.acquire"]),
    ],
    producers: &["*.put", "*.put_nowait", "*.send"],
    triggers: &[
        (
            Task(0),
            &[
                "asyncio.tasks:create_task",
                "asyncio.tasks:ensure_future",
                "asyncio.tasks:_ensure_future",
            ],
        ),
        (
            Task(1),
            &[
                "asyncio.base_events:BaseEventLoop.create_task",
                "asyncio.taskgroups:TaskGroup.create_task",
                "asyncio.runners:Runner.run",
            ],
        ),
    ],
    ..Library::EMPTY
};
