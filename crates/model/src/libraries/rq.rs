//! RQ's jobs.

use super::entry::Trigger::*;
use super::entry::{Library, RequestKind};

pub const LIBRARY: Library = Library {
    package: "rq",
    triggers: &[(Request(RequestKind::Rq), &["rq.job:Job.perform"])],
    ..Library::EMPTY
};
