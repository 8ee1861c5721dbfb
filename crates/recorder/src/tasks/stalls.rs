//! The long steps of tasks and greenlets, during which their loop or hub can do nothing else.

use yrs_model::{LEAST_LONG_NS, LEAST_STALL_NS, NONE};

use super::TaskTracker;
use crate::stack::Running;
use crate::work::LogicalPathId;

impl TaskTracker<'_> {
    /// The running task or greenlet has waited so long for a processor, in the gap that began at `from`.
    pub(super) fn note_preemption(&self, running: &mut Running, from: u64, time: u64) {
        // On Windows a call that blocks while it keeps the GIL looks the same, and that is a stall.
        if time >= LEAST_LONG_NS && cfg!(not(windows)) {
            let resumed_at = running.resumed_at();
            let open_calls = self.stack.calls.iter().map(|it| it.step_began.max(resumed_at));
            running.step.get_or_insert_default().preempted.add(from, time, open_calls);
        }
    }

    /// The call at `depth`, which has this path, is about to leave the stack.
    pub(super) fn note_call_in_step(
        &mut self,
        running: &mut Running,
        depth: usize,
        logical: LogicalPathId,
        now: u64,
    ) {
        let calls = &self.stack.calls[..=depth];
        let from = calls[depth].step_began.max(running.resumed_at());
        if now - from >= LEAST_LONG_NS {
            let root = running.depth.filter(|_| !running.work.is_task).and_then(|it| calls.get(it));
            let coroutine = calls.iter().rfind(|it| it.is_coroutine()).or(root);
            let coroutine = coroutine.map_or(NONE, |it| self.sums.tree[it.place.node].site);
            let who = (self.sums.owner_of(calls[depth].place.node).labels.clone(), coroutine);
            running.step.get_or_insert_default().note_call(logical, (from, now), who);
        }
    }

    /// The running greenlet is about to be parked, with its calls open.
    pub(super) fn end_greenlet_step(&mut self, running: &mut Running, now: u64) {
        let (began, depths) =
            (running.details().resumed_at, running.depth.unwrap_or(0)..self.stack.calls.len());
        for depth in depths.rev().filter(|_| now - began >= LEAST_STALL_NS) {
            let logical = self.logical_path_at(depth).id;
            self.note_call_in_step(running, depth, logical, now);
        }
        self.book_stall(running, began, now);
    }

    /// A step has ended. Does nothing unless it was long enough to be a stall.
    #[inline(never)]
    pub(super) fn book_stall(&mut self, running: &mut Running, began: u64, now: u64) {
        let Some(step) = running.step.take() else { return };
        let length = step.length(began, now);
        if step.on_loop(began, now) >= LEAST_STALL_NS
            && let Some((logical, (labels, coroutine))) = step.culprit(length)
            && ![logical, coroutine].contains(&NONE)
        {
            let partition = self.sums.partition_with(&labels.still_open());
            partition.notes().stalls.entry((logical, coroutine)).or_default().note(length);
            let paths = &self.sums.shared.logical_paths;
            let line =
                running.work.main_line(began, |it| paths.get(it).owner == paths.get(logical).owner);
            let holder = self.holder(logical, line, labels);
            self.tasks.stalls.add((began, now), running.work.identity.serial, holder);
        }
    }
}
