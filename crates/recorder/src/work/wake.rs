//! What ended a wait.

use std::sync::Arc;

use yrs_model::TimeKind;

use super::history::{Segments, within};
use super::{Activity, LogicalPathId};
use crate::Holder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Task,
    Job,
    Thread,
    /// One of gevent's, which takes turns with others on its hub.
    Greenlet,
    /// A greenlet that a task switches to, and that runs only as a part of that task's steps.
    Helper,
}

/// Tells apart all the works of a process. Zero is none.
pub type Serial = u64;

/// Where a work comes from.
#[derive(Clone, Copy)]
pub struct Identity {
    pub serial: Serial,
    pub starter: Serial,
    pub kind: Kind,
    /// [`NONE`](yrs_model::NONE) if the work's start was not seen.
    pub root: LogicalPathId,
    /// When it was started, which may be long before it began to run.
    pub started: u64,
    pub began: u64,
}

/// A work, as it was when it woke another or ended.
#[derive(Clone)]
pub struct Wake {
    pub work: Identity,
    pub at: u64,
    pub has_ended: bool,
    /// When the work's latest wait ended, if that was cut short by a cancellation.
    pub cancelled_at: Option<u64>,
    /// The work that ended this one's latest wait.
    pub woken_by: Serial,
    /// The work itself and where it is, if it is giving back a lock or something from a pool.
    pub holder: Option<Arc<Holder>>,
    /// At least as far back as the wait goes.
    pub segments: Segments,
}

impl Wake {
    /// What the work spent the longest on in a period, other than waiting for a lock or its turn.
    pub fn main_activity(&self, from: u64, until: u64) -> Option<Activity> {
        let own = within(&self.segments, from, until)
            .filter(|it| !matches!(it.activity.kind, TimeKind::Lock | TimeKind::Queued));
        own.max_by_key(|it| it.time).map(|it| it.activity)
    }
}

impl Waker {
    pub fn heap_bytes(&self) -> usize {
        let Self::Work(wake) = self else { return 0 };
        size_of::<Wake>() + usize::from(wake.segments.spilled()) * size_of_val(&wake.segments[..])
    }

    /// Whether it acted before a wait that began then, and so cannot be what ends that.
    pub fn is_before(&self, began: u64) -> bool {
        match self {
            Self::Work(wake) => wake.at < began,
            Self::Unfollowed { at } => *at < began,
            Self::Timer | Self::Network | Self::Cancelled | Self::Unseen => false,
        }
    }
}

#[derive(Clone)]
pub enum Waker {
    Work(Arc<Wake>),
    /// A task, so soon after the wait began that what it did meanwhile is not kept.
    Unfollowed {
        at: u64,
    },
    Timer,
    /// An event loop's callback that no work and no timer scheduled, which is how a loop reports I/O.
    Network,
    /// The wait was cut short, so it is not known what would have ended it.
    Cancelled,
    /// A thread's wait goes on, or it is not known how it ended.
    Unseen,
}
