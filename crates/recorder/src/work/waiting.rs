//! Accounts for a wait by what ended it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use yrs_model::{LEAST_LONG_NS, NONE, Role, TimeKind};

use super::history::within;
use super::{
    Activity, Booking, Kind, LogicalPathRef, RecentStalls, Segment, Sink, Wake, Waker, Work,
};
use crate::Holder;

/// Of two paths that differ by less than one part in this many, either may pass for the critical one.
const NEAR_TIE: u64 = 8;

/// One wait of a work.
#[derive(Clone, Copy)]
pub struct WorkWait {
    /// Its role says what the wait is for.
    pub place: LogicalPathRef,
    pub line: u32,
    pub from: u64,
    pub until: u64,
    /// When a timer is to end it.
    pub deadline: Option<u64>,
    /// The work is suspended on a loop or a hub, and not blocked.
    pub is_awaiting: bool,
}

impl WorkWait {
    /// What can be told from the place alone.
    pub fn presumed_kind(&self) -> TimeKind {
        match self.place.role {
            Role::Join if self.place.is_lock_wait => TimeKind::Queued,
            _ if self.place.is_lock_wait => TimeKind::Lock,
            Role::Timer => TimeKind::Sleep,
            Role::Outside => TimeKind::Io,
            _ => TimeKind::Unknown,
        }
    }

    fn activity(&self, kind: TimeKind, holder: Option<Arc<Holder>>) -> Activity {
        Activity { holder, ..Activity::new(self.place.id, self.line, kind, self.is_awaiting) }
    }
}

/// Fills one wait. It gives out exactly the time that it is told to, however the wakers' histories are rounded.
struct Filler<'a, S> {
    work: &'a mut Work,
    sink: &'a mut S,
    stalls: &'a RecentStalls,
    wait: WorkWait,
    left: u64,
}

impl Work {
    /// Attributes the part of a wait that no other activity has.
    #[inline(never)]
    pub fn spend_waiting(
        &mut self,
        sink: &mut impl Sink,
        stalls: &RecentStalls,
        wait: WorkWait,
        waker: Option<&Waker>,
    ) {
        let gaps = self.covered.fill(wait.from, wait.until);
        self.fill_wait(sink, stalls, wait, gaps.iter().map(|it| it.time).sum(), waker);
    }

    /// As [`Self::spend_waiting`], for `time` that has been marked as covered already.
    pub fn fill_wait(
        &mut self,
        sink: &mut impl Sink,
        stalls: &RecentStalls,
        wait: WorkWait,
        time: u64,
        waker: Option<&Waker>,
    ) {
        let cancelled_at = matches!(waker, Some(Waker::Cancelled)).then_some(wait.until);
        let woken_by = if let Some(Waker::Work(it)) = waker { it.work.serial } else { 0 };
        Filler { work: self, sink, stalls, wait, left: time }.fill(waker);
        let is_for_queue = wait.place.role == Role::Receive;
        let has_timed_out = matches!(waker, Some(Waker::Timer | Waker::Cancelled))
            && matches!(wait.place.role, Role::Join | Role::Signal | Role::Receive);
        if self.waits.is_some()
            || cancelled_at.is_some()
            || woken_by != 0
            || is_for_queue
            || has_timed_out
        {
            let waits = self.waits.get_or_insert_default();
            (waits.cancelled_at, waits.woken_by) = (cancelled_at, woken_by);
            match waker {
                _ if has_timed_out => _ = waits.polling_since.get_or_insert(wait.from),
                Some(Waker::Work(_) | Waker::Unfollowed { .. }) => waits.polling_since = None,
                _ => {}
            }
            if is_for_queue && !has_timed_out {
                waits.received_at = Some(wait.until);
            }
        }
    }

    /// The work has been ready to go on for all of the wait.
    #[inline(never)]
    pub fn spend_ready(&mut self, sink: &mut impl Sink, stalls: &RecentStalls, wait: WorkWait) {
        let left = self.covered.fill(wait.from, wait.until).iter().map(|it| it.time).sum();
        Filler { work: self, sink, stalls, wait, left }.ready(wait.from, wait.until);
    }
}

impl<S: Sink> Filler<'_, S> {
    fn give(&mut self, mut segment: Segment) {
        segment.time = segment.time.min(self.left);
        self.left -= segment.time;
        self.work.keep(self.sink, segment);
    }

    fn own(&mut self, kind: TimeKind, holder: Option<Arc<Holder>>, from: u64, until: u64) {
        if from < until {
            self.give(self.wait.activity(kind, holder).during(from, until));
        }
    }

    fn fill(mut self, waker: Option<&Waker>) {
        let WorkWait { from, until, place, .. } = self.wait;
        let kind = self.wait.presumed_kind();
        match waker {
            // What a lock's holder has started is no part of the lock.
            Some(Waker::Work(wake)) if wake.holder.is_some() && !self.is_ended_child(wake) => {
                self.wait_for_holder(
                    wake,
                    if kind == TimeKind::Queued { kind } else { TimeKind::Lock },
                );
            }
            // `gather` has lost track of which child ended last by the time that it wakes its caller.
            Some(Waker::Work(wake))
                if place.role == Role::Join
                    && self.wait.is_awaiting
                    && self.last_child_end() > Some(wake.at.max(from)) =>
            {
                self.follow_last_children()
            }
            Some(Waker::Work(wake)) if self.is_ended_child(wake) => {
                let mut ended = self.join_children(wake.at.max(from));
                ended.retain(|it| !Arc::ptr_eq(it, wake));
                ended.push(wake.clone());
                self.follow_children(ended);
            }
            Some(Waker::Work(wake)) => self.follow(wake),
            // A waker may have come promptly for another waiter, and long after this one began to wait.
            Some(&Waker::Unfollowed { at }) => {
                self.ready(if at < from + LEAST_LONG_NS { from } else { at.min(until) }, until)
            }
            // A wait for work that times out says nothing of that work, until a later one sees it end.
            Some(Waker::Timer) if place.role == Role::Join => {}
            // A child may have cancelled the wait as it ended, as in a race.
            Some(Waker::Cancelled)
                if !self.last_child_end().is_some_and(|at| self.is_near_end(at)) => {}
            _ if self.may_be_for_children(kind) => self.follow_last_children(),
            Some(Waker::Cancelled | Waker::Unseen) => {}
            _ if place.is_lock_wait => {}
            _ if place.role == Role::Timer => self.wait_for_loop(kind),
            Some(Waker::Timer) => self.wait_for_loop(TimeKind::Sleep),
            Some(Waker::Network) => self.wait_for_loop(TimeKind::Io),
            None if kind == TimeKind::Io => self.wait_for_loop(kind),
            None => {}
        }
        if self.left > 0 {
            let time = self.left;
            self.give(Segment { time, ..self.wait.activity(kind, None).during(from, until) });
        }
    }

    fn is_ended_child(&self, wake: &Wake) -> bool {
        wake.has_ended && wake.work.starter == self.work.identity.serial
    }

    /// For a wait that no work was seen to end. gevent's joins show only as its hub's switching back to the greenlet.
    fn may_be_for_children(&self, kind: TimeKind) -> bool {
        let WorkWait { place, is_awaiting, .. } = self.wait;
        let Some(ended) = self.last_child_end().filter(|_| kind == TimeKind::Unknown) else {
            return false;
        };
        let has_loop_slept = self.stalls.loop_woke_at > ended;
        match place.role {
            // A thread that runs a loop waits for the tasks that it has started, and then closes the loop.
            Role::Join if !is_awaiting => place.is_in_loop || self.is_near_end(ended),
            // A job's end wakes a loop that is asleep.
            Role::Join => !has_loop_slept || self.is_near_end(ended),
            Role::None | Role::Internal => is_awaiting && !self.work.is_task && !has_loop_slept,
            _ => false,
        }
    }

    fn is_near_end(&self, moment: u64) -> bool {
        (self.wait.until - moment) * NEAR_TIE <= self.wait.until - self.wait.from
    }

    /// Of the children that have ended during the wait.
    fn last_child_end(&self) -> Option<u64> {
        let children = self.work.waits.as_ref()?.children.as_ref()?;
        children.last_end(self.wait.until).filter(|&at| at >= self.wait.from)
    }

    fn follow_last_children(&mut self) {
        let ended = self.join_children(self.wait.until);
        self.follow_children(ended);
    }

    fn join_children(&mut self, until: u64) -> Vec<Arc<Wake>> {
        let from = self.wait.from;
        self.work.children().map_or_else(Vec::new, |it| it.join(from, until))
    }

    /// The work could have gone on, but for its loop or, for a thread, a processor.
    fn ready(&mut self, from: u64, until: u64) {
        if !self.wait.is_awaiting {
            return self.own(TimeKind::Preempted, None, from, until);
        }
        let mut reached = until;
        for (stalled_from, stalled_until, holder) in self.stalls.within(from, until) {
            self.own(TimeKind::Loop, None, stalled_until, reached);
            self.own(TimeKind::Loop, Some(holder.clone()), stalled_from, stalled_until);
            reached = stalled_from;
        }
        self.own(TimeKind::Loop, None, from, reached);
    }

    /// A loop notices a timer or a socket only once it is free.
    fn wait_for_loop(&mut self, kind: TimeKind) {
        let WorkWait { from, until, deadline, is_awaiting, .. } = self.wait;
        // A loop's timers are good to a millisecond, and that much lateness is the timer's own.
        let is_held_up = |at: &u64| until.saturating_sub(*at) > 2_000_000;
        let ready = match deadline {
            _ if !is_awaiting => until,
            Some(_) => deadline.filter(is_held_up).unwrap_or(until),
            None => self.stalls.busy_since(until),
        };
        self.own(kind, None, from, ready.max(from));
        self.ready(ready.max(from), until);
    }

    /// Where the holder was itself waiting, the time goes to its own holder. So a queue is blamed on its head.
    fn wait_for_holder(&mut self, wake: &Wake, kind: TimeKind) {
        let WorkWait { from, until, .. } = self.wait;
        let released = wake.at.clamp(from, until);
        self.ready(released, until);
        for Segment { activity, from, until, time } in within(&wake.segments, from, released) {
            if activity.kind == kind && activity.holder.is_some() {
                let activity = self.wait.activity(kind, activity.holder);
                self.give(Segment { activity, from, until, time });
            }
        }
        let mut holder = wake.holder.clone();
        if kind == TimeKind::Queued
            && let Some((it, activity)) = holder.as_mut().zip(wake.main_activity(from, released))
        {
            let stack_trace =
                self.sink.logical_paths().stack_trace(activity.logical, activity.line);
            *it = Arc::new(Holder { stack_trace, ..Holder::clone(it) });
        }
        let (activity, time) = (self.wait.activity(kind, holder), self.left);
        self.give(Segment { activity, from, until: released.max(from + 1), time });
    }

    /// Works backwards from the child that ended last, which is the last of `ended`.
    fn follow_children(&mut self, mut ended: Vec<Arc<Wake>>) {
        let WorkWait { from, until, .. } = self.wait;
        let (mut reached, last) = (until, ended.last().cloned());
        while reached > from
            && let Some(child) = ended.pop()
        {
            let end = child.at.max(from).min(reached);
            self.ready(end, reached);
            // A child that was cancelled as a sibling ended, as in a race, had been held up by that sibling.
            let winner = child.cancelled_at.and_then(|at| {
                let sibling = ended.iter().rfind(|it| it.at <= at)?;
                ((at - sibling.at) * NEAR_TIE < at.saturating_sub(child.work.began))
                    .then_some(sibling.at)
            });
            // A greenlet is first seen as it begins, but was started before its starter began to wait.
            let started = if child.work.kind == Kind::Greenlet { from } else { child.work.started };
            reached = winner.unwrap_or(started).max(from).min(end);
            self.copy(&child, reached, end);
            ended.retain(|it| it.at <= reached);
        }
        let Some(last) = last.filter(|it| it.cancelled_at.is_none()) else { return };
        self.replace_polls(&last);
        // Ending the earlier waits that the child ran through any sooner would have gained nothing.
        if self.is_notable_since(last.work.began) {
            self.replace_past(&last, last.work.began, |it| it.activity.is_followed);
        }
    }

    fn follow(&mut self, wake: &Wake) {
        let WorkWait { from, until, place, .. } = self.wait;
        let woken = wake.at.clamp(from, until);
        self.ready(woken, until);
        self.copy(wake, wake.work.started.clamp(from, woken), woken);
        if wake.work.starter == self.work.identity.serial
            && let Some(children) = self.work.children()
        {
            children.note_followed(wake.work.serial);
        }
        self.replace_polls(wake);
        // In a pipeline, what a stage does between two waits for its queue is off the critical path. That is not so
        // where it asks for each item, or where a library only passes on what the network has sent.
        let received_at = self.work.waits.as_ref().and_then(|it| it.received_at);
        let paths = self.sink.logical_paths();
        if let Some(received_at) = received_at.filter(|_| place.role == Role::Receive)
            && wake.woken_by != self.work.identity.serial
            && self.is_notable_since(received_at.max(wake.work.began))
            && wake
                .main_activity(from, woken)
                .is_some_and(|it| paths.has_users_below(it.logical, wake.work.root))
        {
            self.replace_past(wake, received_at.max(wake.work.began), |_| true);
        }
    }

    /// A loop that waits with a timeout has been waiting for its waker all along.
    fn replace_polls(&mut self, wake: &Wake) {
        let Some(since) = self.work.waits.as_ref().and_then(|it| it.polling_since) else { return };
        let place = self.wait.place.id;
        self.replace_past(wake, since.max(wake.work.began), |Segment { activity, .. }| {
            matches!(activity.kind, TimeKind::Unknown | TimeKind::Sleep)
                && (activity.logical, activity.is_followed) == (place, false)
        });
    }

    fn settled_until(&self) -> u64 {
        self.work.waits.as_ref().map_or(0, |it| it.settled_until)
    }

    /// Whether the wait is more than a near tie, as a part of the time since a moment.
    fn is_notable_since(&self, moment: u64) -> bool {
        let WorkWait { from, until, .. } = self.wait;
        (until - from) * NEAR_TIE >= until.saturating_sub(moment.max(self.settled_until()))
    }

    /// Gives `wake` the time from `since` to this wait that the segments which `is_replaced` accepts have had.
    fn replace_past(&mut self, wake: &Wake, since: u64, is_replaced: impl Fn(&Segment) -> bool) {
        let (from, settled_until) = (self.wait.from, self.settled_until());
        let since = since.max(settled_until);
        if since >= from {
            return;
        }
        // A segment that began earlier does not say how much of it has been settled.
        let is_taken =
            |it: &Segment| it.from >= settled_until && it.until <= from && is_replaced(it);
        let rest = self.left;
        for mut old in self.work.history.take_after(since, is_taken) {
            if std::mem::take(&mut old.activity.is_own_block) {
                old.activity.block = NONE;
            }
            self.work.router.book(self.sink, &old, Booking::TakeBack);
            self.left = old.time;
            self.copy(wake, old.from, old.until);
            let time = self.left;
            self.give(Segment { time, ..old });
        }
        self.left = rest;
    }

    /// Gives out what a waker did in a period. Its paths come under the waiter's, unless they are there already.
    fn copy(&mut self, wake: &Wake, from: u64, until: u64) {
        let (WorkWait { place, line, is_awaiting, .. }, work) = (self.wait, wake.work);
        match work.kind {
            // A job's history has the time that it was queued.
            Kind::Job => {}
            Kind::Task | Kind::Greenlet if is_awaiting => {
                self.ready(from, work.began.clamp(from, until))
            }
            Kind::Task | Kind::Greenlet => {
                self.own(TimeKind::Loop, None, from, work.began.min(until))
            }
            Kind::Thread | Kind::Helper => {
                self.own(TimeKind::Preempted, None, from, work.began.min(until))
            }
        }
        let paths = self.sink.logical_paths();
        let is_in_place = work.starter == self.work.identity.serial
            && (wake.has_ended || paths.starting_owner(work.root) == place.owner)
            && (!place.is_in_operation || paths.get(work.root).is_in_operation);
        let mut moved = FxHashMap::default();
        for mut segment in within(&wake.segments, from, until) {
            let (paths, activity) = (self.sink.logical_paths(), &mut segment.activity);
            if activity.logical == NONE {
                (activity.logical, activity.is_awaiting) = (place.id, is_awaiting);
            } else if !is_in_place {
                activity.logical = paths.moved(activity.logical, work.root, place.id, &mut moved);
                activity.block = NONE;
            }
            if activity.line == 0 && line != 0 && paths.get(activity.logical).owner == place.owner {
                activity.line = line;
            }
            (activity.is_followed, activity.is_own_block, activity.is_waited_for) =
                (true, false, false);
            self.give(segment);
        }
    }
}
