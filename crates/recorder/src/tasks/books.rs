//! Books latency to a strand.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{Latency, NONE};

use crate::Leases;
use crate::call::StrandId;
use crate::sums::Sums;
use crate::work::{Books, Branches, Piece};

pub struct StrandBooks<'a> {
    pub sums: &'a mut Sums,
    pub strand: StrandId,
}

impl Books for StrandBooks<'_> {
    fn add(&mut self, piece: Piece) {
        let strand = &mut self.sums.strands[self.strand];
        let answered = strand.owner.marks.tagger().and_then(|request| request.answered_at());
        let piece = answered.map_or(Some(piece), |at| piece.within(0, at));
        if let Some(piece) = piece.filter(|it| it.branch != NONE) {
            let mut latency = Latency::default();
            latency.0[piece.spent as usize] = piece.time;
            strand.notes().latency.entry(piece.branch).or_default().add(latency);
        }
    }

    fn add_for_captures_only(&mut self, piece: Piece) {
        let strand =
            self.sums.strands.variant(self.strand, |owner| owner.leases = Leases::default());
        StrandBooks { sums: self.sums, strand }.add(piece);
    }

    /// The tags of a program that enters no blocks come from a callback.
    fn are_a_blocks(&self) -> bool {
        self.sums.strands[self.strand].owner.marks.is_tagged()
            && self.sums.shared.has_blocks.load(Relaxed)
    }

    fn branches(&self) -> &Branches {
        &self.sums.shared.branches
    }
}
