//! Splits a work's latency where it enters or leaves a tag's block or a capture.

use std::sync::atomic::Ordering::Relaxed;

use super::TaskTracker;

/// What the running code is about to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    EnterCapture,
    LeaveCapture,
    EnterBlock,
    LeaveBlock,
}

impl TaskTracker<'_> {
    /// `coroutine` is the frame that is crossing, if it is a coroutine. If the coroutine began before
    /// recording did, its task is not known until its next step.
    pub fn cross(&mut self, boundary: Boundary, coroutine: Option<usize>, now: u64) {
        if matches!(boundary, Boundary::EnterBlock) && !self.sums.shared.has_blocks.load(Relaxed) {
            self.sums.shared.has_blocks.store(true, Relaxed);
        }
        self.stack.need_open_calls(now);
        if coroutine.is_some_and(|it| self.has_missed(it)) {
            self.tasks.is_next_task_a_block = matches!(boundary, Boundary::EnterBlock);
            return;
        }
        self.with_work(|tracker, running| {
            let above = tracker.stack.calls.len();
            tracker.cut(running, above, now);
            tracker.end_unfinished_wait(running);
            let entering = matches!(boundary, Boundary::EnterBlock)
                .then(|| (tracker.innermost_path().id, tracker.sums.current().labels.clone()));
            let (work, sink) = (&mut running.work, &mut tracker.sink(tracker.sums.partition));
            match (boundary, entering) {
                (_, Some((path, outside))) => work.enter_block(sink, path, outside, now),
                (Boundary::LeaveBlock, _) => work.leave_block(sink, now),
                _ => work.cross_capture(sink, boundary == Boundary::EnterCapture, now),
            }
        });
    }

    /// Whether the running coroutine, which has this frame, is in no task, because its step began before recording did.
    pub fn has_missed(&mut self, frame: usize) -> bool {
        self.stack.running_task().is_none()
            && self.stack.innermost().is_none_or(|it| it.activation.frame != frame)
    }
}
