//! Splits a work's latency where it enters or leaves a tag's block or a capture.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::NONE;

use super::TaskTracker;
use crate::Labels;

/// What the running code is about to do.
#[derive(Clone, Copy)]
pub enum Boundary<'a> {
    EnterCapture,
    LeaveCapture,
    EnterBlock,
    /// Holds the labels that will be in force after the block.
    LeaveBlock(&'a Labels),
}

impl TaskTracker<'_> {
    /// `coroutine` is the frame that is crossing, if it is a coroutine. If the coroutine began before
    /// recording did, its task is not known until its next step.
    pub fn cross(&mut self, boundary: Boundary<'_>, coroutine: Option<usize>, now: u64) {
        if matches!(boundary, Boundary::EnterBlock) && !self.sums.shared.has_blocks.load(Relaxed) {
            self.sums.shared.has_blocks.store(true, Relaxed);
        }
        self.stack.need_open_calls(now);
        let is_unseen =
            |frame| self.stack.innermost().is_none_or(|it| it.activation.frame != frame);
        if self.stack.running_task().is_none() && coroutine.is_some_and(is_unseen) {
            self.tasks.is_next_task_a_block = matches!(boundary, Boundary::EnterBlock);
            return;
        }
        self.with_work(|tracker, running| {
            let above = tracker.stack.calls.len();
            tracker.cut(running, above, now);
            let (work, sink) = (&mut running.work, &mut tracker.sink(tracker.sums.partition));
            match boundary {
                Boundary::EnterCapture => work.cross_capture(sink, true),
                Boundary::LeaveCapture => work.cross_capture(sink, false),
                Boundary::EnterBlock => work.enter_block(sink, now),
                Boundary::LeaveBlock(outside) => {
                    let Some(began) = work.leave_block(sink) else { return };
                    let top = above.checked_sub(1);
                    let logical = top.map_or(NONE, |top| tracker.logical_path_at(top).id);
                    let partition = tracker.sums.partition_under(&outside.still_open());
                    work.spend_in_block(&mut tracker.sink(partition), logical, began, now);
                }
            }
        });
    }
}
