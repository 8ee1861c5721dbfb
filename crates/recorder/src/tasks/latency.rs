//! Attributes each work's elapsed time to its long calls and its waits.

use yrs_model::{Cause, EventKind, LEAST_LONG_NS, NONE, Spent};

use super::TaskTracker;
use crate::stack::{OpenWait, ParkedStacks, Running};
use crate::work::{LogicalPathRef, Waiting, Work};
use crate::{Call, Ending, PartitionId, flag};

/// A coroutine with less own time than this only passes an `await` through.
const PASS_THROUGH_NS: u64 = 5_000;

impl TaskTracker<'_> {
    /// Charges the call at `depth` with the unattributed time of its step, or with `is_whole` of all of it.
    fn spend(&mut self, work: &mut Work, depth: usize, is_whole: bool, now: u64) -> LogicalPathRef {
        let logical = self.logical_path_at(depth);
        let call = &self.stack.calls[depth];
        let awaits = call.has(flag::AWAITS);
        let from = if awaits && work.is_task && is_whole { call.began() } else { call.step_began };
        let waiting = if awaits { Waiting::Never } else { logical.waiting(Waiting::Never) };
        if awaits || !logical.is_inside_wait {
            let sink = &mut self.sink(self.sums.partition);
            work.spend(sink, (logical, Spent::OnStack), waiting, (from, now));
        }
        logical
    }

    /// Leaves the time of a pass-through coroutine to its caller. Returns whether the call was one.
    #[inline(always)]
    fn pass_to_caller(&mut self, depth: usize, now: u64) -> bool {
        if depth == 0 || !self.stack.calls[depth].has(flag::AWAITS) {
            return false;
        }
        let (ours, callers) = (&self.stack.calls[depth], &self.stack.calls[depth - 1]);
        let Some(running) = self.stack.works.last_mut() else { return false };
        running.work.is_task
            && running.depth < Some(depth)
            && now - ours.step_began < PASS_THROUGH_NS
            && !running.work.needs_cut()
            && running.work.covered.pass_on((ours.began(), now), PASS_THROUGH_NS, callers.began())
    }

    /// The innermost call is long, and is about to leave the stack.
    #[inline(always)]
    pub(crate) fn note_long(&mut self, depth: usize, ending: Ending, now: u64) {
        let is_plain = ending == Ending::Call && !self.sums.has_timeline();
        if !is_plain || !self.pass_to_caller(depth, now) {
            self.book_long(depth, ending, now);
        }
    }

    /// A long step of the calls from depth `root` up is about to end.
    #[inline(never)]
    pub(super) fn note_long_step(&mut self, root: usize, now: u64) {
        for depth in (root..self.stack.calls.len()).rev() {
            let began = self.stack.calls[depth].step_began;
            if now - began >= self.sums.least_long {
                self.book_long(depth, Ending::Step, now);
                // The callers of a call that has taken the whole step have no time to be charged with.
                if began == self.stack.calls[root].step_began && !self.sums.has_timeline() {
                    break;
                }
            }
        }
    }

    #[inline(never)]
    fn book_long(&mut self, depth: usize, ending: Ending, now: u64) {
        self.with_work(|tracker, running| {
            let logical = tracker.spend(&mut running.work, depth, ending != Ending::Step, now);
            let Call { place, step_began: from, .. } = tracker.stack.calls[depth];
            if tracker.sums.has_timeline() {
                tracker.draw_call(running, depth, ending, now);
            }
            if running.work.is_task && now - from >= LEAST_LONG_NS {
                let coroutine = tracker.stack.calls[..=depth].iter().rfind(|it| it.is_coroutine());
                let coroutine = coroutine.map_or(NONE, |it| tracker.sums.tree[it.place.node].site);
                let who = (tracker.sums.owner_of(place.node).labels.clone(), coroutine);
                running.step.get_or_insert_default().note_call(logical.id, (from, now), who);
            }
            if running.work.needs_cut() {
                tracker.cut(running, depth + 1, now);
            }
        });
    }

    /// Charges the work's calls below depth `above` their time so far. Short calls count as their callers.
    pub(super) fn cut(&mut self, running: &mut Running, above: usize, now: u64) {
        for depth in (running.depth.unwrap_or(0)..above).rev() {
            if running.work.covered.is_whole(now) {
                return;
            }
            let is_root = Some(depth) == running.depth;
            if is_root || self.stack.calls[depth].call_time(now) >= LEAST_LONG_NS {
                self.spend(&mut running.work, depth, true, now);
            }
        }
        running.work.covered.cover_all(now);
    }

    /// The innermost call begins to await, or its greenlet is parked. See [`OpenWait`] for `next`.
    #[inline(always)]
    pub(super) fn note_wait(
        &mut self,
        running: &mut Running,
        by_default: Waiting,
        next: (usize, u64),
        now: u64,
    ) {
        let Some(depth) = self.stack.calls.len().checked_sub(1) else { return };
        if running.work.needs_cut() {
            self.cut(running, depth + 1, now);
        }
        let lane = if running.work.is_task { running.id } else { self.stack.lane };
        let logical = self.logical_path_at(depth);
        let partition = self.sums.partition;
        // The wait refers to the partition, and is counted there only through a suspended call.
        if running.work.is_task
            && self.sums.tree[self.stack.calls[depth].place.node].partition != partition
        {
            self.sums.partitions[partition].is_recyclable = false;
        }
        let waiting = logical.waiting(by_default);
        running.away =
            Some(OpenWait { logical, waiting, began: now, since: now, partition, lane, next });
    }

    /// Books the time that a task has awaited, or a greenlet has been parked, so far.
    #[inline(always)]
    pub(super) fn book_wait_so_far(
        &mut self,
        running: &mut Running,
        partition: PartitionId,
        now: u64,
    ) {
        let Some(away) = &mut running.away else { return };
        let since = std::mem::replace(&mut away.since, now).min(now);
        let what = if running.work.is_task {
            EventKind::Await
        } else {
            EventKind::Wait(Cause::Parked, false)
        };
        self.sums.draw(partition, (away.lane, what), (since, now), None);
        let sink = &mut self.sink(partition);
        running.work.spend(sink, (away.logical, Spent::Awaiting), away.waiting, (since, now));
    }

    /// The running stack's greenlet has just been switched back in.
    pub(crate) fn end_wait(&mut self, now: u64) {
        if let Some(mut running) = self.stack.works.pop() {
            let partition = running.away.map_or(self.sums.partition, |away| away.partition);
            self.book_wait_so_far(&mut running, partition, now);
            running.away = None;
            self.stack.works.push(running);
        }
    }

    /// Books the latency so far of all work.
    pub(crate) fn settle(&mut self, parked: &mut ParkedStacks, is_last: bool, now: u64) {
        if self.sums.is_paused() {
            return;
        }
        if self.stack.works.first().is_none_or(|running| running.depth.is_some()) {
            self.stack.works.insert(0, self.rest_of_stack());
        }
        let mut works = std::mem::take(&mut self.stack.works);
        let mut above = self.stack.calls.len();
        for running in works.iter_mut().rev() {
            // A reader on another thread may come between two of a task's suspensions.
            self.book_wait_so_far(running, self.sums.partition, now);
            self.cut(running, above, now);
            running.work.settle(&mut self.sink(self.sums.partition), is_last);
            let first = running.depth.unwrap_or(0);
            for depth in (first..above).filter(|_| self.sums.has_timeline()) {
                self.draw_call(running, depth, Ending::SoFar, now);
            }
            above = first;
        }
        (self.stack.works, self.stack.drawn_until) = (works, now);

        let mut tasks = std::mem::take(&mut self.tasks.suspended);
        for running in parked.stacks_mut().flat_map(|it| &mut it.works).chain(tasks.values_mut()) {
            if let Some(OpenWait { partition, .. }) = running.away {
                self.book_wait_so_far(running, partition, now);
                running.work.settle(&mut self.sink(partition), is_last);
            }
        }
        self.tasks.suspended = tasks;
    }
}
