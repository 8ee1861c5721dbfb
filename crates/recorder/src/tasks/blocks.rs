//! A tag's blocks and a server's requests, each as a whole.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{Measure, NONE, Slow};

use crate::marks::Marks;
use crate::recorder::calls::Recorder;
use crate::stack::call::StrandId;
use crate::sums::open_strand::OpenStrand;

/// What the running code is about to do.
#[derive(Clone, Copy)]
pub enum Crossing<'a> {
    EnterCapture,
    LeaveCapture,
    EnterBlock,
    /// With the marks that will then be in force.
    LeaveBlock(&'a Marks),
}

impl Recorder {
    /// `coroutine` is the frame that does it, if it is one. If that began before recording did, its
    /// task is not known until its next step.
    pub fn cross(&mut self, crossing: Crossing<'_>, coroutine: Option<usize>, now: u64) {
        if matches!(crossing, Crossing::EnterBlock) && !self.shared.has_blocks.load(Relaxed) {
            self.shared.has_blocks.store(true, Relaxed);
        }
        self.need_open_calls(now);
        let is_unseen = |frame| self.innermost().is_none_or(|it| it.frame != frame);
        if self.running_task().is_none() && coroutine.is_some_and(is_unseen) {
            self.is_next_task_a_block = matches!(crossing, Crossing::EnterBlock);
            return;
        }
        self.with_work(|recorder, running| {
            let above = recorder.stack.calls.len();
            recorder.cut(running, above, now);
            let (work, books) = (&mut running.work, &mut recorder.books(recorder.strand));
            match crossing {
                Crossing::EnterCapture => work.cross_capture(books, true),
                Crossing::LeaveCapture => work.cross_capture(books, false),
                Crossing::EnterBlock => work.enter_block(books, now),
                Crossing::LeaveBlock(outside) => {
                    let Some(began) = work.leave_block(books) else { return };
                    let place = above.checked_sub(1).map(|top| recorder.stack.place(top));
                    let branch = place.map_or(NONE, |it| recorder.branch_of(it).id);
                    let strand = recorder.strand_under(&outside.still_open());
                    work.spend_in_block(&mut recorder.books(strand), branch, began, now);
                }
            }
        });
    }

    fn strand_under(&mut self, marks: &Marks) -> StrandId {
        match self.is_in_strand(self.context(), marks) {
            true => self.strand,
            false => self.strands.intern(self.context(), marks, &self.leases),
        }
    }

    pub(crate) fn strand_with(&mut self, marks: &Marks) -> &mut OpenStrand {
        let strand = self.strand_under(marks);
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
