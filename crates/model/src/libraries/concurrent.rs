//! The executors of `concurrent.futures`.

use super::entry::IdleState::*;
use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "concurrent",
    roles: &[
        (Loop, &["_worker"]),
        (Runner, &["_WorkItem.run", "WorkerContext.run"]),
        (Join, &["wait", "as_completed", "*.result", "*.exception"]),
        (Receive, &["*.get"]),
    ],
    idle_states: &[(Serving, &["_process_worker", "*.wait_result_broken_or_wakeup"])],
    triggers: &[
        (Job(0), &["concurrent.futures.thread:_WorkItem.__init__"]),
        (BeginJob, &["concurrent.futures.thread:_WorkItem.run"]),
        (
            EndJob,
            &[
                "concurrent.futures._base:Future.set_result",
                "concurrent.futures._base:Future.set_exception",
            ],
        ),
    ],
    has_thread_pools: true,
    process_pools: &["concurrent.futures.process"],
    ..Library::EMPTY
};
