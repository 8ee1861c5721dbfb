//! The waits of work that stays on the stack, which come to light in the gap between two events.

use smallvec::SmallVec;
use yrs_model::{LEAST_LONG_NS, Role, TimeKind};
use yrs_system::clock::Wait;

use super::TaskTracker;
use super::awaiting::LONGEST_UNEXPLAINED_NS;
use crate::WaitEnd;
use crate::stack::{Announced, Running};
use crate::waits::{GapPart, GapParts};
use crate::work::{Activity, LogicalPathRef, Segment, Waker, WorkWait};

/// Lines, each with how long its calls ran without the GIL.
type Lines = SmallVec<[(u32, u64); 4]>;

impl TaskTracker<'_> {
    /// The stack is still as it was during the gap. `parts` add up to its time off the CPU and in the collector.
    pub(crate) fn spend_gap(&mut self, gap: Wait, parts: GapParts) {
        let (from, until) = (gap.from.wall, gap.until.wall);
        let has_parts = Wait::is_noticeable(parts.iter().map(|it| it.time).sum());
        self.with_work(|tracker, running| {
            if running.takes_steps() {
                let preempted = parts.iter().filter(|it| it.kind == TimeKind::Preempted);
                tracker.note_preemption(running, from, preempted.map(|it| it.time).sum());
            }
            let (logical, line, lines) = tracker.place_of_gap(running, from, until);
            let is_unfinished = running.details.as_ref().is_some_and(|it| it.unfinished.is_some());
            // Other computing goes to its call as that ends.
            let is_placeless = logical.id == yrs_model::NONE && until - from >= LEAST_LONG_NS;
            // A compiled loop that began before recording did has no calls, and shows only by its tasks.
            let may_be_loop = tracker.tasks.has_suspended() || tracker.stack.is_greenlet;
            let is_loops = (logical.is_in_loop || logical.id == yrs_model::NONE && may_be_loop)
                && !running.work.is_task
                && (!running.work.is_timed() || running.work.has_started_any());
            if is_loops {
                let blocked = parts.iter().filter(|it| it.is_blocked()).map(|it| it.time).sum();
                tracker.tasks.stalls.note_loop_blocked(blocked, until);
            }
            if !(has_parts || is_unfinished || is_placeless || !lines.is_empty())
                || is_loops
                || running.away.is_some()
                || !running.work.covered.ends_by(from)
            {
                return;
            }
            running.work.covered.fill(from, until);
            let wait =
                WorkWait { place: logical, line, from, until, deadline: None, is_awaiting: false };
            tracker.spend_parts(running, wait, parts, &lines);
            if running.work.needs_cut() {
                tracker.cut(running, tracker.stack.calls.len(), until);
            }
        });
    }

    /// The path and the line that a gap is booked to, or the lines if it was in a function of the user's itself. Short
    /// calls count as their callers, and so do the calls inside a library's wait.
    fn place_of_gap(
        &mut self,
        running: &Running,
        from: u64,
        now: u64,
    ) -> (LogicalPathRef, u32, Lines) {
        let (calls, first) = (&self.stack.calls, running.depth.unwrap_or(0));
        let is_long =
            |&at: &usize| calls[at].call_time(now) >= LEAST_LONG_NS || running.is_root(at);
        let Some(mut depth) = (first..calls.len()).rfind(is_long) else {
            return (self.with_operations(LogicalPathRef::ROOT, 0, 0), 0, Lines::new());
        };
        let innermost = self.logical_path_at(depth);
        let line = self.note_line(depth, innermost).into();
        let is_users = innermost.calls_beneath_users() == Some(0) && now - from >= LEAST_LONG_NS;
        let thread = self.tasks.thread.as_ref().filter(|_| is_users);
        let frame = self.stack.calls[depth].activation;
        let lines = thread.map(|it| it.take_detached_lines(frame, from)).unwrap_or_default();
        let mut logical = innermost;
        while logical.is_inside_wait
            && depth > first
            && self.stack.calls[depth - 1].flags & crate::flag::AWAITS == 0
        {
            depth -= 1;
            logical = self.logical_path_at(depth);
        }
        logical.is_lock_wait = innermost.is_lock_wait;
        (logical, line, lines)
    }

    fn spend_parts(
        &mut self,
        running: &mut Running,
        gap: WorkWait,
        mut parts: GapParts,
        lines: &Lines,
    ) {
        let WorkWait { place, from, until, .. } = gap;
        let computing = (until - from).saturating_sub(parts.iter().map(|it| it.time).sum());
        // A wait on a condition or a queue is blocked on a lock that nobody holds.
        // A condition's wait that did not block leaves its announcement behind, so that counts only at a place that waits.
        let is_announced =
            |it: &Announced| it.interest.is_some() && (it.role.is_some() || place.role.is_wait());
        let is_for_work = running.announced().is_some_and(is_announced)
            || matches!(place.role, Role::Join | Role::Signal | Role::Receive);
        let is_that_wait =
            |it: &GapPart| is_for_work && matches!(it.kind, TimeKind::Lock | TimeKind::Unknown);
        let waited: u64 = parts.iter().filter(|it| is_that_wait(it)).map(|it| it.time).sum();
        let end = parts.iter().filter(|it| is_that_wait(it)).find_map(|it| it.end);
        // The thread may have lost its processor or the GIL both before that wait and after it.
        let ended = end.map_or(until, |it| it.at).max(from + waited).min(until);
        parts.retain(|it| !is_that_wait(it));
        let wait = WorkWait { from: ended.saturating_sub(waited), until: ended, ..gap };
        self.wait_for_work(running, wait, end);

        // Where waits are not timed, the table of libraries may still say what this place waits for.
        for part in parts.iter_mut().filter(|it| it.kind == TimeKind::Unknown) {
            part.kind = match gap.presumed_kind() {
                TimeKind::Unknown if place.is_in_operation => TimeKind::Io,
                kind => kind,
            };
        }
        parts.push(GapPart::new(TimeKind::Cpu, computing));
        // Which line had which kind of time is not known, unless one of them had nearly all.
        let is_most = |time: u64| time >= (until - from) / 5 * 4;
        let can_share =
            parts.iter().any(|it| is_most(it.time)) || lines.iter().any(|it| is_most(it.1));
        let sink = &mut self.sink(self.sums.partition);
        // The other parts are spread over what the wait leaves of the gap.
        let (early_until, late_from) =
            if waited == 0 { (from, from) } else { (wait.from.max(from), ended) };
        let (before, rest) =
            (early_until - from, (early_until - from + (until - late_from)).max(1));
        for GapPart { kind, mut time, line, holder, .. } in parts {
            let whole = time;
            let mut give = |line, time| {
                let activity = Activity::new(place.id, line, kind, false);
                let activity = Activity { holder: holder.clone(), ..activity };
                let early = (u128::from(time) * u128::from(before) / u128::from(rest)) as u64;
                for (from, until, time) in
                    [(from, early_until, early), (late_from, until, time - early)]
                {
                    running
                        .work
                        .keep(sink, Segment { activity: activity.clone(), from, until, time });
                }
            };
            for &(detached_at, detached) in lines.iter().filter(|_| can_share && line == 0) {
                let share = u128::from(whole) * u128::from(detached) / u128::from(until - from);
                let share = if is_most(detached) && lines.len() == 1 {
                    time
                } else {
                    time.min(share as u64)
                };
                time -= share;
                give(detached_at, share);
            }
            let is_users_line = gap.line == 0 && place.calls_beneath_users() == Some(0);
            give(if is_users_line { line } else { gap.line }, time);
        }
    }

    fn wait_for_work(&mut self, running: &mut Running, wait: WorkWait, end: Option<WaitEnd>) {
        let (mut wait, mut time) =
            (running.announced().map_or(wait, |it| it.describe(wait)), wait.until - wait.from);
        if let Some((earlier, its_time)) =
            running.details.as_mut().and_then(|it| it.unfinished.take())
        {
            (wait, time) = (WorkWait { until: wait.until, ..earlier }, time + its_time);
        }
        if time == 0 {
            return;
        }
        let is_over = self.tasks.thread.as_ref().is_none_or(|it| it.is_calling());
        let is_tagged = self.sums.current().labels.is_tagged() && running.work.is_timed();
        if !is_over && is_tagged && time < LONGEST_UNEXPLAINED_NS {
            running.details().unfinished = Some((wait, time));
            return;
        }
        let announced = running.details.as_mut().and_then(|it| it.announced.take_if(|_| is_over));
        let waker = announced.and_then(|it| it.interest?.end()).or(match end {
            Some(WaitEnd { has_timed_out: true, .. }) if is_over => Some(Waker::Timer),
            Some(_) => None,
            None => Some(Waker::Unseen),
        });
        let (stalls, sink) = &mut self.stalls_and_sink(self.sums.partition);
        running.work.fill_wait(sink, stalls, wait, time, waker.as_ref());
    }

    /// Books what a reader has left of a thread's wait, whose end will not be seen.
    pub(super) fn end_unfinished_wait(&mut self, running: &mut Running) {
        if let Some((wait, time)) = running.details.as_mut().and_then(|it| it.unfinished.take()) {
            let (stalls, sink) = &mut self.stalls_and_sink(self.sums.partition);
            running.work.fill_wait(sink, stalls, wait, time, None);
        }
    }
}
