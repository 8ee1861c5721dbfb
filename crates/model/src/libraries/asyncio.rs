//! asyncio. uvloop's `create_task` is compiled, so the functions that call a loop's are triggers too.
//! `_run_once` is all that is seen of a loop that was running before recording began.

use super::drivers::{DriverCall, Protocol};
use super::entry::IdleState::*;
use super::entry::Role::*;
use super::entry::Trigger::*;
use super::entry::{End, Library, MethodTrigger};

pub const LIBRARY: Library = Library {
    package: "asyncio",
    roles: &[
        (
            Loop,
            &[
                "run",
                "Runner.run",
                "Runner.close",
                "*.run_forever",
                "*.run_until_complete",
                "*._run_once",
            ],
        ),
        (Timer, &["sleep"]),
        (Outside, &["*Socket*", "*.sock_*", "asyncio.streams:*", "asyncio.subprocess:*"]),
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
        (Receive, &["*.get"]),
        (Signal, &["*.wait", "*.wait_for"]),
    ],
    idle_states: &[(Working, &["*._run"]), (Expecting, &["wait_for"])],
    lock_waits: &["Lock.acquire"],
    methods: &[
        (MethodTrigger::Complete, &["_asyncio:Future.set_result", "_asyncio:Future.set_exception"]),
        (MethodTrigger::CopyContext, &["_contextvars:copy_context"]),
    ],
    triggers: &[
        (Schedule, &["asyncio.base_events:BaseEventLoop.call_soon_threadsafe"]),
        (
            WatchDescriptor,
            &[
                "asyncio.selector_events:BaseSelectorEventLoop.add_reader",
                "asyncio.selector_events:BaseSelectorEventLoop.add_writer",
            ],
        ),
        (
            Operation(&DriverCall::begins(Protocol::Process(&[]), &["program"]).known_by(&[])),
            &["asyncio.subprocess:create_subprocess_exec"],
        ),
        (
            Operation(&DriverCall::begins(Protocol::Shell, &["cmd"]).known_by(&[])),
            &["asyncio.subprocess:create_subprocess_shell"],
        ),
        (
            Operation(&DriverCall::CONTINUES),
            &[
                "asyncio.subprocess:Process.__init__",
                "asyncio.subprocess:Process.wait",
                "asyncio.subprocess:Process.communicate",
            ],
        ),
        // `acquire` calls this first. Watching a coroutine would slow each of its steps.
        (TakeToken, &["asyncio.locks:Semaphore.locked"]),
        (TakeItem("_queue", End::First), &["asyncio.queues:Queue._get"]),
        (TakeItem("_queue", End::Last), &["asyncio.queues:LifoQueue._get"]),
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
