//! A tag's blocks and a server's requests, each as a whole.

use super::calls::Recorder;
use super::marks::Marks;
use super::open_strand::OpenStrand;
use crate::profile::{Measure, Slow};

impl Recorder {
    pub(super) fn strand_with(&mut self, marks: &Marks) -> &mut OpenStrand {
        let strand = match self.is_in_strand(self.context(), marks) {
            true => self.strand,
            false => self.strands.intern(self.context(), marks, &self.leases),
        };
        &mut self.strands[strand]
    }

    /// `marks` are those that were in force inside it.
    pub fn count_block(&mut self, marks: &Marks, elapsed: u64) {
        let strand = self.strand_with(marks);
        strand.figures[Measure::Blocks] += 1;
        strand.figures[Measure::Elapsed] += elapsed;
        strand.figures[Measure::MaxBlock] = strand.figures[Measure::MaxBlock].max(elapsed);
        strand.notes().block_durations.note(elapsed);
    }

    pub fn keep_slow_block(&mut self, marks: &Marks, slow: Slow) {
        self.strand_with(marks).notes().slowest.add([slow]);
    }
}
