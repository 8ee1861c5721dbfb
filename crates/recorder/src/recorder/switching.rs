//! Operations on whole stacks: switching greenlets, pausing, and ending calls whose exits are missed.

use yrs_model::FunctionId;
use yrs_system::clock::Stamp;

use super::Recorder;
use crate::stack::Stack;
use crate::suspensions::Progress;
use crate::tasks::{CodeFrame, TaskTracker};
use crate::work::Spawn;
use crate::{Activation, Call, flag};

impl Recorder {
    /// After events have been missed, ends the calls above the innermost one that is still running.
    /// Returns whether any call ended.
    pub fn prune(&mut self, is_running: impl Fn(Activation) -> bool, now: Stamp) -> bool {
        let calls = &self.stack.calls;
        let running = calls.iter().rposition(|it| is_running(it.activation)).map_or(0, |at| at + 1);
        let alive = running + calls[running..].iter().take_while(|it| it.has(flag::REGION)).count();
        let has_ended = calls.len() > alive;
        self.lift(alive, now, |_, _| false);
        self.stack.muted_by = None;
        has_ended
    }

    /// Ends the open calls, on every stack, whose exits will no longer be reported. Regions stay.
    pub fn end_unreported(&mut self, is_lost: impl Fn(Activation, FunctionId) -> bool, now: Stamp) {
        self.on_each_stack(now, |recorder, now| {
            let function = |call: &Call| recorder.sums.tree.paths.callee(call.place.path).function;
            let ends = |it: &Call| !it.has(flag::REGION) && is_lost(it.activation, function(it));
            let ending: Vec<bool> = recorder.stack.calls.iter().map(ends).collect();
            let Some(depth) = ending.iter().position(|&ends| ends) else { return };
            for call in recorder.lift(depth, now, |at, _| !ending[at]) {
                recorder.put_back(&call, now);
            }
        });
    }

    /// Runs `change` with each stack in turn as the running stack, and with that stack's view of the time.
    fn on_each_stack(&mut self, now: Stamp, change: impl Fn(&mut Self, Stamp)) {
        change(self, now);
        let mut all = std::mem::take(&mut self.parked.by_id);
        for parked in all.values_mut() {
            parked.book_wait(&mut self.sums.partitions, now.wall);
            std::mem::swap(&mut self.stack, &mut parked.stack);
            change(self, Stamp { wall: now.wall, ..parked.left_at });
            std::mem::swap(&mut self.stack, &mut parked.stack);
        }
        self.parked.by_id = all;
    }

    /// For when stack ids are about to change meaning, so that parked stacks would not be found again.
    pub fn discard_parked_stacks(&mut self, now: Stamp) {
        self.settle(None, now);
        drop(self.parked.drain());
        for partition in self.sums.partitions.iter_mut() {
            partition.parked = 0;
        }
    }

    #[inline]
    pub fn stack_id(&mut self) -> &mut u64 {
        &mut self.parked.running_id
    }

    /// Parks the running stack and switches to stack `id`. With `is_context`, the stack being left
    /// is a context of its own, whose parked time counts as waiting.
    pub fn switch_stack(&mut self, id: u64, is_context: bool, now: Stamp) {
        let next = self.parked.unpark(id, &mut self.sums, now);
        let waker = self.tasks().park_stack(next.is_some(), now.wall);
        let next = next.unwrap_or_else(|| {
            let mut stack = Stack::default();
            stack.lane = if is_context { 0 } else { self.tasks.next_work() };
            stack.is_greenlet = id != self.parked.first_id.unwrap_or(self.parked.running_id);
            stack
        });
        self.parked.first_id.get_or_insert(self.parked.running_id);
        let left = std::mem::replace(&mut self.stack, next);
        let left_id = std::mem::replace(&mut self.parked.running_id, id);
        self.stack.need_open_calls(now.wall);
        self.tasks().unpark_stack(waker, now.wall);
        self.parked.park(left_id, left, is_context, &mut self.sums, now);
    }

    /// The thread has changed its `contextvars` context since its last event, which was at `last_event`.
    pub fn leave_context(&mut self, last_event: Stamp) {
        self.tasks().return_from_callback(last_event);
    }

    /// Forgets a parked stack that will not run again.
    pub fn discard_stack(&mut self, id: u64) {
        self.parked.remove(id, &mut self.sums);
    }

    /// The next call is the root of the `greenlet` at this address, whose start was not seen. `frames` were running at that start,
    /// innermost first, and `top` is the starter's innermost frame now.
    pub fn expect_greenlet(
        &mut self,
        greenlet: usize,
        top: Option<usize>,
        frames: &[CodeFrame],
        now: u64,
    ) {
        let Self { stack, sums, parked, tasks, .. } = self;
        let starter = top.and_then(|top| parked.with_innermost_frame(top));
        let mut tracker = TaskTracker { tasks, stack, sums };
        let spawn = tracker.spawn_from_parked(starter, frames, now);
        tracker.expect(Some(Spawn { object: Some(greenlet), ..spawn }));
    }

    pub fn resume(&mut self, now: Stamp) {
        self.sums.resume(now);
        self.waits.start_again();
    }

    /// Books everything up to `now` and drops the open calls, whose exits may be missed.
    pub fn pause(&mut self, now: Stamp) {
        if self.sums.is_paused() {
            return;
        }
        self.settle(None, now);
        self.settle_works(true, now.wall);
        self.tasks.clear();
        for stack in self.parked.drain().chain([std::mem::take(&mut self.stack)]) {
            // A step that is cut short must not be taken for a new call later.
            self.suspensions.add_resumable_calls(&stack, now.wall);
        }
        self.suspensions.pause();
        self.sums.pause();
    }

    /// Pauses permanently, and returns the suspended calls by frame address.
    pub fn finish(&mut self, now: Stamp) -> Vec<(usize, Progress)> {
        self.settle(None, now);
        let unfinished = self.suspensions.progress_by_frame();
        self.pause(now);
        self.suspensions.by_frame = Default::default();
        unfinished
    }
}
