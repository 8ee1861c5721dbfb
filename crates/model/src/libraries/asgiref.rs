//! asgiref's bridges between threads and tasks, and so Django's.

use super::entry::Library;
use super::entry::Role::*;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "asgiref",
    roles: &[
        (Runner, &["_WorkItem.run", "*.thread_handler", "*.func", "*.run_child"]),
        (Join, &["*.run_until_future"]),
    ],
    triggers: &[
        (Job(0), &["asgiref.current_thread_executor:_WorkItem.__init__"]),
        (BeginInlineJob, &["asgiref.current_thread_executor:_WorkItem.run"]),
    ],
    ..Library::EMPTY
};
