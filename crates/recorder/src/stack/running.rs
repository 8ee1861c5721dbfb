//! A task, job or thread as one recorder sees it. It moves with its stack between greenlets.

use yrs_model::ContextId;

use crate::PartitionId;
use crate::work::{LogicalPathRef, Step, Waiting, Work};

pub type WorkId = u32;

#[repr(C)] // Keeps what every step reads side by side.
pub struct Running {
    pub id: WorkId,
    pub is_spawned: bool,
    /// The depth of its outermost call on the stack; `None` for what the stack does besides all other work.
    pub depth: Option<usize>,
    /// The frame whose end is its end.
    pub root: usize,
    pub away: Option<Away>,
    /// Each long call of its step, with its marks and the innermost coroutine that it ran in.
    pub step: Option<Box<Step>>,
    /// Who started it and when, until that has been drawn.
    pub from: Option<Box<(ContextId, u64)>>,
    pub work: Work,
}

impl Running {
    pub fn new(work: Work, id: WorkId, depth: Option<usize>, root: usize) -> Box<Self> {
        Self { work, id, depth, root, from: None, is_spawned: false, away: None, step: None }.into()
    }
}

/// Where a task is awaiting, or a greenlet is parked.
#[derive(Clone, Copy)]
pub struct Away {
    pub logical: LogicalPathRef,
    pub waiting: Waiting,
    pub began: u64,
    /// Its time is booked up to here.
    pub since: u64,
    pub partition: PartitionId,
    /// Its row on the timeline.
    pub lane: u32,
    /// The call that would suspend next: its depth, and its callees' time.
    pub next: (usize, u64),
}
