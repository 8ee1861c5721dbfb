//! A work, with where it stands in one recorder.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{ContextId, FunctionId, Latency, NONE};

use super::call::StrandId;
use crate::leases::Leases;
use crate::marks::Marks;
use crate::sums::open_strand::OpenStrands;
use crate::sums::shared::Shared;
use crate::work::{Books, BranchRef, Branches, Piece, Step, Waiting, Work};

pub type WorkId = u32;

#[repr(C)] // Keeps what every step reads side by side.
pub struct Running {
    pub id: WorkId,
    pub is_spawned: bool,
    /// That of its outermost call on the stack; `None` for what the stack does besides all other work.
    pub depth: Option<usize>,
    /// The frame whose end is its end.
    pub root: usize,
    pub away: Option<Away>,
    /// Each long call of its step, with its marks and the innermost coroutine that it ran in.
    pub step: Option<Box<Step<(Marks, FunctionId)>>>,
    /// Who started it and when, until that has been drawn.
    pub from: Option<Box<(ContextId, u64)>>,
    pub work: Work,
}

impl Running {
    pub fn new(work: Work, id: WorkId, depth: Option<usize>, root: usize) -> Box<Self> {
        Box::new(Self {
            work,
            id,
            depth,
            root,
            from: None,
            is_spawned: false,
            away: None,
            step: None,
        })
    }
}

/// Where a task is awaiting, or a greenlet is parked.
#[derive(Clone, Copy)]
pub struct Away {
    pub branch: BranchRef,
    pub waiting: Waiting,
    pub began: u64,
    /// Its time is booked up to here.
    pub since: u64,
    pub strand: StrandId,
    /// On the timeline.
    pub lane: u32,
    /// The call that would suspend next: its depth, and its callees' time.
    pub next: (usize, u64),
}

pub struct StrandBooks<'a> {
    pub strands: &'a mut OpenStrands,
    pub strand: StrandId,
    pub shared: &'a Shared,
}

impl Books for StrandBooks<'_> {
    fn add(&mut self, piece: Piece) {
        let strand = &mut self.strands[self.strand];
        let answered = strand.owner.marks.tagger().and_then(|request| request.answered_at());
        let piece = answered.map_or(Some(piece), |at| piece.within(0, at));
        if let Some(piece) = piece.filter(|it| it.branch != NONE) {
            let mut latency = Latency::default();
            latency.0[piece.spent as usize] = piece.time;
            strand.notes().latency.entry(piece.branch).or_default().add(latency);
        }
    }

    fn add_for_captures_only(&mut self, piece: Piece) {
        let strand = self.strands.variant(self.strand, |owner| owner.leases = Leases::default());
        StrandBooks { strands: self.strands, strand, shared: self.shared }.add(piece);
    }

    /// The tags of a program that enters no blocks come from a callback.
    fn are_a_blocks(&self) -> bool {
        self.strands[self.strand].owner.marks.is_tagged() && self.shared.has_blocks.load(Relaxed)
    }

    fn branches(&self) -> &Branches {
        &self.shared.branches
    }
}
