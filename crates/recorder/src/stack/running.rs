//! A task, job or thread as one recorder sees it. It is parked with its greenlet's stack.

use yrs_model::ContextId;

use crate::work::{LogicalPathRef, Step, Waiting, Work};
use crate::{Activation, PartitionId};

pub type WorkId = u32;

#[repr(C)] // Keeps what every step reads side by side.
pub struct Running {
    pub id: WorkId,
    pub is_spawned: bool,
    /// The depth of the work's outermost call; `None` for what the stack does outside all other work.
    pub depth: Option<usize>,
    /// The address of the root frame. The work ends when that frame does.
    pub root: usize,
    pub away: Option<OpenWait>,
    /// The long calls of the current step.
    pub step: Option<Box<Step>>,
    /// The context that started the work and when, until the arrow for that is on the timeline.
    pub from: Option<Box<(ContextId, u64)>>,
    /// For a job, what [`Tasks::job_root`](crate::tasks::Tasks) was before it began.
    pub outer_job_root: Option<Box<Activation>>,
    pub work: Work,
}

impl Running {
    pub fn new(work: Work, id: WorkId, depth: Option<usize>, root: usize) -> Box<Self> {
        Self {
            work,
            id,
            depth,
            root,
            from: None,
            is_spawned: false,
            away: None,
            step: None,
            outer_job_root: None,
        }
        .into()
    }
}

/// Where a task is awaiting, or a greenlet is parked.
#[derive(Clone, Copy)]
pub struct OpenWait {
    pub logical: LogicalPathRef,
    pub waiting: Waiting,
    pub began: u64,
    /// The wait is booked up to here.
    pub since: u64,
    pub partition: PartitionId,
    /// The wait's row on the timeline.
    pub lane: u32,
    /// The call that would suspend next: its depth, and its callees' time.
    pub next: (usize, u64),
}
