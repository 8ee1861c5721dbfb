//! A task, job or thread as one recorder sees it. It is parked with its greenlet's stack.

use std::sync::Arc;

use smallvec::SmallVec;
use yrs_model::{ContextId, Role};

use crate::work::{Interest, Kind, LogicalPathRef, Step, Wake, Work, WorkWait};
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
    pub details: Option<Box<Details>>,
    pub work: Work,
}

/// What a task that only takes turns has no need of.
#[derive(Default)]
pub struct Details {
    /// The context that started the work and when, until the arrow for that is on the timeline.
    pub from: Option<(ContextId, u64)>,
    /// For a job, what [`Tasks::job_root`](crate::tasks::Tasks) was before it began.
    pub outer_job_root: Option<Activation>,
    /// The wait that the work is about to begin, or is in.
    pub announced: Option<Announced>,
    /// The part of a thread's wait that a reader has seen, and that is left for the wait's end.
    pub unfinished: Option<(WorkWait, u64)>,
    /// What the work has lately taken from semaphores and queues: the address of each, and of its item or zero.
    pub taken: SmallVec<[(usize, usize); 2]>,
    /// See [`Spawn::object`](crate::work::Spawn::object).
    pub object: Option<usize>,
    /// For a greenlet, when it was last switched in.
    pub resumed_at: u64,
    /// A job is still on the stack as it gives its result.
    pub ending: Option<Arc<Wake>>,
}

/// What the hook has said of a wait.
pub struct Announced {
    pub interest: Option<Interest>,
    /// These add to what the place of the wait says.
    pub role: Option<Role>,
    pub is_for_lock: bool,
    pub line: u32,
    pub deadline: Option<u64>,
}

impl Running {
    pub fn new(work: Work, id: WorkId, depth: Option<usize>, root: usize) -> Box<Self> {
        Self { work, id, depth, root, is_spawned: false, away: None, step: None, details: None }
            .into()
    }

    pub fn details(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    /// Whether the work shares its thread with others, as a task or a greenlet does.
    #[inline(always)]
    pub fn takes_steps(&self) -> bool {
        self.work.is_task || self.work.identity.kind == Kind::Greenlet
    }

    /// Whether the call at this depth has no caller to leave its time to, however short it is. A block's time must all
    /// be attributed, so inside one the outermost call stands in for a root that was not seen.
    pub fn is_root(&self, depth: usize) -> bool {
        self.depth.map_or(depth == 0 && self.work.is_in_own_block(), |root| root == depth)
    }

    /// See [`Details::resumed_at`].
    pub fn resumed_at(&self) -> u64 {
        self.details.as_ref().map_or(0, |it| it.resumed_at)
    }

    #[inline(always)]
    pub fn announced(&self) -> Option<&Announced> {
        self.details.as_ref()?.announced.as_ref()
    }
}

/// What a coroutine hands out as it suspends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AwaitKind {
    /// Nothing: it only lets the loop's other tasks have a turn.
    Turn,
    Other,
}

/// Where a task is awaiting, or a greenlet is parked.
#[derive(Clone, Copy)]
pub struct OpenWait {
    pub logical: LogicalPathRef,
    pub awaited: AwaitKind,
    pub line: u16,
    pub began: u64,
    /// The wait is booked up to here.
    pub since: u64,
    pub partition: PartitionId,
    /// The wait's row on the timeline.
    pub lane: u32,
    /// The call that would suspend next: its depth, and its callees' time.
    pub next: (usize, u64),
}
