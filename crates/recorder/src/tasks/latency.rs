//! Attributes each work's time on the stack to its long calls.

use yrs_model::{LEAST_LONG_NS, Role, TimeKind};

use super::TaskTracker;
use crate::stack::{OpenWait, ParkedStacks, Running};
use crate::work::{Activity, LogicalPathRef, Work, WorkWait};
use crate::{Call, Ending, flag};

/// A long call with less own time than this only passes on an `await`, or a call of its own.
pub(super) const PASS_THROUGH_NS: u64 = 5_000;

/// The earliest that a call's unattributed time can be. Only a task's coroutines answer for their earlier steps.
#[inline(always)]
fn uncovered_from(call: &Call, with_earlier_steps: bool) -> u64 {
    if with_earlier_steps && call.has(flag::AWAITS) { call.began() } else { call.step_began }
}

impl TaskTracker<'_> {
    /// Charges the call at `depth` with the unattributed time of its step, or with `is_whole` of all of it. Every wait
    /// has been attributed as it ended, so this is computing.
    fn spend(&mut self, work: &mut Work, depth: usize, is_whole: bool, now: u64) -> LogicalPathRef {
        let logical = match self.stack.calls[depth].has(flag::OPERATION) {
            true => self.spend_open_operations(work, depth, now),
            false => self.logical_path_at(depth),
        };
        let call = &self.stack.calls[depth];
        let awaits = call.has(flag::AWAITS);
        let from = uncovered_from(call, work.is_task && is_whole);
        let line = self.noted_line(depth, logical).into();
        let (stalls, sink) = &mut self.stalls_and_sink(self.sums.partition);
        let is_loops = logical.is_in_loop && !work.is_task;
        if is_loops && !work.is_timed() {
            work.covered.fill(from, now);
        } else if is_loops && work.has_started_any() {
            // All of the loop is one wait, for the tasks that the work has started.
            if !logical.is_inside_loop {
                let place = logical.with_role(Role::Join);
                let wait =
                    WorkWait { place, line, from, until: now, deadline: None, is_awaiting: false };
                work.spend_waiting(sink, stalls, wait, None);
            }
        } else if awaits || !logical.is_inside_wait {
            work.spend(sink, &Activity::new(logical.id, line, TimeKind::Cpu, false), (from, now));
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

    /// Leaves to its caller the time of a library's call that is long only for its callees, as a framework's layers
    /// are. Returns whether the call was one.
    #[inline(always)]
    fn pass_layer_to_caller(&mut self, depth: usize, ending: Ending, now: u64) -> bool {
        // Findings name the user's function, and the library function that it has called.
        let is_in_findings =
            self.logical_path_at(depth).calls_beneath_users().is_some_and(|it| it < 2);
        let Some(running) = self.stack.works.last_mut().filter(|_| depth > 0 && !is_in_findings)
        else {
            return false;
        };
        let is_task = running.work.is_task;
        let from = uncovered_from(&self.stack.calls[depth], is_task && ending != Ending::Step);
        let caller_began = uncovered_from(&self.stack.calls[depth - 1], is_task);
        running.depth < Some(depth)
            && !running.work.needs_cut()
            && running.work.covered.pass_on((from, now), PASS_THROUGH_NS, caller_began)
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
                let is_booked = self.book_long(depth, Ending::Step, now);
                // The callers of a call that has taken the whole step have no time to be charged with.
                if is_booked
                    && began == self.stack.calls[root].step_began
                    && !self.sums.has_timeline()
                {
                    break;
                }
            }
        }
    }

    /// Gives `false` if the call's time is left to its caller.
    #[inline(never)]
    fn book_long(&mut self, depth: usize, ending: Ending, now: u64) -> bool {
        if !self.sums.has_timeline() && self.pass_layer_to_caller(depth, ending, now) {
            return false;
        }
        self.with_work(|tracker, running| {
            let logical = tracker.spend(&mut running.work, depth, ending != Ending::Step, now);
            if tracker.sums.has_timeline() {
                tracker.draw_call(running, depth, ending, now);
            }
            if running.takes_steps() {
                tracker.note_call_in_step(running, depth, logical.id, now);
            }
            if running.work.needs_cut() {
                tracker.cut(running, depth + 1, now);
            }
        });
        true
    }

    /// Charges the work's calls below depth `above` their time so far. Short calls count as their callers.
    pub(super) fn cut(&mut self, running: &mut Running, above: usize, now: u64) {
        for depth in (running.depth.unwrap_or(0)..above).rev() {
            if running.work.covered.is_whole(now) {
                return;
            }
            if running.is_root(depth) || self.stack.calls[depth].call_time(now) >= LEAST_LONG_NS {
                self.spend(&mut running.work, depth, true, now);
            }
        }
        running.work.covered.cover_all(now);
    }

    /// Books the running work's time, so that nothing before this moment is joined with anything after it.
    pub fn book_so_far(&mut self, now: u64) {
        self.with_work(|tracker, running| tracker.cut(running, tracker.stack.calls.len(), now));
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
            self.book_open_wait(running, self.sums.partition, true, now);
            self.cut(running, above, now);
            if is_last {
                self.end_unfinished_wait(running);
            }
            running.work.settle(&mut self.sink(self.sums.partition), now);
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
                self.book_open_wait(running, partition, is_last, now);
                running.work.settle(&mut self.sink(partition), now);
            }
        }
        self.tasks.suspended = tasks;
        self.settle_operations(is_last, now);
    }
}
