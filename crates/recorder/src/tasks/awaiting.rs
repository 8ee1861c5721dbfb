//! The waits of tasks and greenlets, which are spent off the stack.

use yrs_model::{Cause, TimeKind, TimelineKind};

use super::TaskTracker;
use crate::PartitionId;
use crate::stack::{Announced, AwaitKind, OpenWait, Running};
use crate::work::{Waker, WorkWait};

/// A reader leaves a request's wait for its waker to explain, unless the wait has lasted this long.
pub(super) const LONGEST_UNEXPLAINED_NS: u64 = 2_000_000_000;

impl Announced {
    pub(super) fn describe(&self, mut wait: WorkWait) -> WorkWait {
        wait.place.role = self.role.unwrap_or(wait.place.role);
        wait.place.is_lock_wait |= self.is_for_lock;
        WorkWait { line: self.line, deadline: self.deadline, ..wait }
    }
}

impl TaskTracker<'_> {
    /// The innermost call begins to await, or its greenlet is parked. See [`OpenWait`] for `next`.
    #[inline(always)]
    pub(super) fn note_wait(
        &mut self,
        running: &mut Running,
        awaited: AwaitKind,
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
        let line = self.noted_line(depth, logical);
        running.away = Some(OpenWait {
            logical,
            awaited,
            line,
            began: now,
            since: now,
            partition,
            lane,
            next,
        });
    }

    #[inline(never)]
    pub(crate) fn begin_wait(&mut self, awaited: AwaitKind, now: u64) {
        let next = self.stack.next_out(now);
        self.with_work(|tracker, running| tracker.note_wait(running, awaited, next, now));
    }

    /// Books the rest of a wait that is over. `waker` is for one that was not woken through what it waited on.
    #[inline(always)]
    pub(super) fn end_wait(
        &mut self,
        running: &mut Running,
        partition: PartitionId,
        waker: Option<&Waker>,
        now: u64,
    ) {
        let Some(away) = &running.away else { return };
        let is_plain_turn = away.awaited == AwaitKind::Turn
            && waker.is_none()
            && away.since >= self.tasks.stalls.until
            && !self.sums.has_timeline();
        if is_plain_turn && running.work.covered.append(away.since, now) {
            let place = (away.logical.id, away.line.into());
            running.work.keep_turn(&mut self.sink(partition), place, away.since, now);
        } else {
            self.end_any_wait(running, partition, waker, now);
        }
        running.away = None;
    }

    #[inline(never)]
    fn end_any_wait(
        &mut self,
        running: &mut Running,
        partition: PartitionId,
        waker: Option<&Waker>,
        now: u64,
    ) {
        let Some(wait) = wait_so_far(running, now) else { return };
        let announced = running.details.as_mut().and_then(|it| it.announced.take());
        let woken = announced.and_then(|it| it.interest?.end());
        self.book_wait(running, partition, wait, woken.as_ref().or(waker));
    }

    /// Books the time so far of a wait that goes on. Unless `is_needed`, that may be left for the wait's end.
    pub(super) fn book_open_wait(
        &mut self,
        running: &mut Running,
        partition: PartitionId,
        is_needed: bool,
        now: u64,
    ) {
        let Some((wait, away)) = wait_so_far(running, now).zip(running.away) else { return };
        let is_left = !is_needed
            && self.sums.owner(partition).labels.is_tagged()
            && running.work.is_timed()
            && !matches!(wait.presumed_kind(), TimeKind::Sleep | TimeKind::Io)
            && now.saturating_sub(away.began) < LONGEST_UNEXPLAINED_NS;
        if !is_left {
            self.book_wait(running, partition, wait, None);
        }
    }

    fn book_wait(
        &mut self,
        running: &mut Running,
        partition: PartitionId,
        wait: WorkWait,
        waker: Option<&Waker>,
    ) {
        let (Some(away), work) = (&mut running.away, &mut running.work) else { return };
        away.since = wait.until;
        let what = if work.is_task {
            TimelineKind::Await
        } else {
            TimelineKind::Wait(Cause::Parked, false)
        };
        self.sums.draw(partition, (away.lane, what), (wait.from, wait.until), None);
        let (stalls, sink) = &mut self.stalls_and_sink(partition);
        if wait.place.is_in_loop && !work.is_task && !work.is_timed() {
            work.covered.fill(wait.from, wait.until);
        } else if away.awaited == AwaitKind::Turn {
            work.spend_ready(sink, stalls, wait);
        } else {
            work.spend_waiting(sink, stalls, wait, waker);
        }
    }
}

fn wait_so_far(running: &Running, now: u64) -> Option<WorkWait> {
    let OpenWait { logical: place, line, since, .. } = running.away?;
    let (line, from) = (line.into(), since.min(now));
    let wait = WorkWait { place, line, from, until: now, deadline: None, is_awaiting: true };
    Some(running.announced().map_or(wait, |it| it.describe(wait)))
}
