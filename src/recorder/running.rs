//! A work, with where it stands in one recorder.

use super::call::StrandId;
use super::marks::Marks;
use super::open_strand::OpenStrand;
use crate::profile::branch::Latency;
use crate::profile::{ContextId, NONE};
use crate::work::{Books, BranchId, BranchRef, Branches, Culprit, Waiting, Work};

pub type WorkId = u32;

pub struct Running {
    pub work: Work,
    pub id: WorkId,
    /// That of its outermost call on the stack; `None` for what the stack does besides all other work.
    pub depth: Option<usize>,
    /// The frame whose end is its end.
    pub root: usize,
    /// Who started it and when, until that has been drawn.
    pub from: Option<(ContextId, u64)>,
    pub away: Option<Away>,
    pub culprit: Option<Culprit<Marks>>,
    /// How much of its step was the steps of tasks that it started eagerly.
    pub in_others: u64,
}

impl Running {
    pub fn new(work: Work, id: WorkId, depth: Option<usize>, root: usize) -> Box<Self> {
        Box::new(Self {
            work,
            id,
            depth,
            root,
            from: None,
            away: None,
            culprit: None,
            in_others: 0,
        })
    }
}

/// Where a task is awaiting, or a greenlet is parked.
#[derive(Clone, Copy)]
pub struct Away {
    pub branch: BranchRef,
    pub waiting: Waiting,
    pub since: u64,
    pub strand: StrandId,
    /// On the timeline.
    pub lane: u32,
    /// The call that would suspend next: its depth, and its callees' time.
    pub next: (usize, u64),
}

pub struct StrandBooks<'a>(pub &'a mut OpenStrand, pub &'a Branches);

impl Books for StrandBooks<'_> {
    fn add(&mut self, branch: BranchId, latency: Latency) {
        if branch != NONE {
            self.0.notes().latency.entry(branch).or_default().add(latency);
        }
    }

    fn is_tagged(&self) -> bool {
        self.0.owner.marks.is_tagged()
    }

    fn branches(&self) -> &Branches {
        self.1
    }
}
