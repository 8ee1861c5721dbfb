//! One task, job, thread or greenlet.

use std::sync::{Arc, Weak};

use yrs_model::{NONE, Role, Scope, TimeKind};

use super::children::{Child, Children, Ended, MOST_UNSEEN, Spawn};
use super::covered::{Covered, Stretch};
use super::history::{History, Segments, within};
use super::router::{Block, Router, book_standalone};
use super::wake::{Identity, Serial};
use super::{Activity, Booking, Kind, LogicalPathId, Segment, Sink, Wake};
use crate::{Holder, Labels, next_serial};

#[repr(C)] // Keeps what every step reads side by side.
pub struct Work {
    pub is_task: bool,
    /// Nothing that the work does counts: it has ended, or is a part of its event loop.
    is_silent: bool,
    may_stand_alone: bool,
    pub(super) router: Router,
    pub covered: Covered,
    pub(super) history: History,
    pub identity: Identity,
    /// Where to report its end, if its starter may wait for it.
    starter: Option<Weak<Ended>>,
    /// What only a work that waits for others has.
    pub(super) waits: Option<Box<Waits>>,
}

#[derive(Default)]
pub(super) struct Waits {
    pub children: Option<Children>,
    /// Earlier time may have been read, or booked under other labels, so it is never taken back.
    pub settled_until: u64,
    /// When the latest wait for a queue ended.
    pub received_at: Option<u64>,
    /// When the first of the latest waits began, if all of them have timed out.
    pub polling_since: Option<u64>,
    pub cancelled_at: Option<u64>,
    pub woken_by: Serial,
}

impl Work {
    /// For work whose start was not seen.
    pub fn new(kind: Kind, scope: Scope, now: u64) -> Self {
        let serial = next_serial();
        let identity = Identity { serial, starter: 0, kind, root: NONE, started: now, began: now };
        let mut history = History::default();
        history.may_forget = true;
        Self {
            is_task: kind == Kind::Task,
            is_silent: false,
            may_stand_alone: false,
            router: Router { scope: Some(scope), ..Router::default() },
            covered: Covered::up_to(now),
            history,
            identity,
            starter: None,
            waits: None,
        }
    }

    pub fn started_by(spawn: Spawn, root: LogicalPathId, is_task: bool, now: u64) -> Self {
        let scope = if spawn.stands_for_thread { Scope::Thread } else { Scope::Unawaited };
        let mut work = Self { is_task, ..Self::new(spawn.kind, scope, now) };
        let (starter, started) = (spawn.starting_work, spawn.from.1.min(now));
        work.identity = Identity { starter, root, started, ..work.identity };
        if spawn.children.is_some() {
            (work.router.scope, work.history.may_forget) = (None, false);
        }
        work.may_stand_alone = !spawn.is_tagged && spawn.kind != Kind::Helper;
        Self { starter: spawn.children, ..work }
    }

    /// Whether a block or a starter needs all of the work's time to be accounted for.
    pub fn is_timed(&self) -> bool {
        self.is_in_own_block() || self.starter.is_some()
    }

    pub fn is_in_own_block(&self) -> bool {
        !self.router.blocks.is_empty()
    }

    /// Whether it has yet to await, to start other work and to enter a block.
    pub fn has_only_begun(&self) -> bool {
        self.waits.is_none() && self.history.segments.iter().all(|it| !it.activity.is_awaiting)
    }

    /// Takes the time of a work that [has only begun](Self::has_only_begun), and has turned out to be this one.
    pub fn take_time_of(&mut self, sink: &mut impl Sink, other: Self) {
        let segments = other.history.segments;
        let (from, until) =
            (segments.iter().map(|it| it.from).min(), segments.iter().map(|it| it.until).max());
        if let Some((from, until)) = from.zip(until) {
            self.covered.fill(from, until);
        }
        for segment in segments {
            other.router.book(sink, &segment, Booking::TakeBack);
            self.keep(sink, segment);
        }
    }

    pub fn stand_for_thread(&mut self) {
        if !self.is_timed() {
            self.router.scope = Some(Scope::Thread);
        }
    }

    pub fn stands_for_thread(&self) -> bool {
        self.router.scope == Some(Scope::Thread)
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent
    }

    /// For a task that is a part of its event loop. The tasks that it starts take its place.
    pub fn silence(&mut self) {
        self.is_silent = true;
    }

    /// Whether the open calls should be charged their time so far, to bound the size of `covered`.
    pub fn needs_cut(&self) -> bool {
        self.covered.stretches() > 64
    }

    pub(super) fn children(&mut self) -> Option<&mut Children> {
        self.waits.as_mut()?.children.as_mut()
    }

    pub fn has_started_any(&mut self) -> bool {
        self.children().is_some()
    }

    pub fn serial_as_starter(&self) -> Serial {
        if self.is_silent { self.identity.starter } else { self.identity.serial }
    }

    /// Where a new child is to report its end.
    pub fn start_child(&mut self, sink: &mut impl Sink) -> Option<Weak<Ended>> {
        if self.is_silent {
            return self.starter.clone();
        }
        if self.children().is_some_and(|it| it.is_full()) {
            self.book_unawaited_children(sink);
        }
        Some(self.waits.get_or_insert_default().children.get_or_insert_default().for_child())
    }

    /// Adds a segment to the work's critical path. Its time must have been marked as covered.
    #[inline(always)]
    pub fn keep(&mut self, sink: &mut impl Sink, mut segment: Segment) {
        if self.is_silent || segment.time == 0 {
            return;
        }
        if self.router.books_any() {
            self.router.book(sink, &segment, Booking::Add);
            if let Some(outermost) =
                self.router.blocks.first().filter(|_| segment.activity.block == NONE)
            {
                (segment.activity.block, segment.activity.is_own_block) = (outermost.path, true);
            }
        }
        // Joining would move time across the answer, where the request's own time ends.
        if sink.is_answered() { self.history.push(segment) } else { self.history.add(segment) }
    }

    /// As [`Self::keep`], for a wait for the loop's next turn at this path and line, which many tasks make at every step.
    #[inline(always)]
    pub fn keep_turn(
        &mut self,
        sink: &mut impl Sink,
        place: (LogicalPathId, u32),
        from: u64,
        until: u64,
    ) {
        if self.is_silent
            || self.router.books_any()
            || !self.history.extend_turns(place, from, until)
        {
            self.keep(
                sink,
                Activity::new(place.0, place.1, TimeKind::Loop, true).during(from, until),
            );
        }
    }

    /// Attributes to an activity the part of `from..now` that no other has.
    #[inline(never)]
    pub fn spend(&mut self, sink: &mut impl Sink, activity: &Activity, (from, now): (u64, u64)) {
        for Stretch { from, until, time } in self.covered.fill(from, now) {
            self.keep(sink, Segment { activity: activity.clone(), from, until, time });
        }
    }

    /// The work wakes another, which has waited `since` then. Its time must be covered up to now.
    pub fn wake(&mut self, since: u64, holder: Option<Arc<Holder>>, now: u64) -> Wake {
        let segments = within(&self.history.segments, since, now).collect();
        Wake { holder, ..self.wake_with(segments, now) }
    }

    /// Other work has waited for all that this one has done since a moment.
    pub fn note_waited_for(&mut self, since: u64) {
        if self.starter.is_some() && self.may_stand_alone {
            for mut segment in self.history.take_after(since, |it| !it.activity.is_waited_for) {
                segment.activity.is_waited_for = true;
                self.history.add(segment);
            }
        }
    }

    /// How far back a waker's history may be needed, for a wait with this role that begins now.
    pub fn history_wanted_since(&self, role: Role, now: u64) -> u64 {
        let Some(waits) = &self.waits else { return now };
        let received_at = waits.received_at.filter(|_| role == Role::Receive);
        received_at.into_iter().chain(waits.polling_since).fold(now, u64::min)
    }

    fn wake_with(&self, segments: Segments, at: u64) -> Wake {
        let (cancelled_at, woken_by) =
            self.waits.as_ref().map_or((None, 0), |it| (it.cancelled_at, it.woken_by));
        let (work, has_ended) = (self.identity, false);
        Wake { work, at, has_ended, cancelled_at, woken_by, holder: None, segments }
    }

    /// The line of the longest segment since a moment, among those that `is_wanted` accepts.
    pub fn main_line(&self, since: u64, is_wanted: impl Fn(LogicalPathId) -> bool) -> u32 {
        let longest = within(&self.history.segments, since, u64::MAX).max_by_key(|it| it.time);
        longest.filter(|it| is_wanted(it.activity.logical)).map_or(0, |it| it.activity.line)
    }

    fn book_unawaited_children(&mut self, sink: &mut impl Sink) {
        let Some(children) = self.children() else { return };
        for child in children.take_unawaited() {
            if !sink.is_in_block() {
                book_standalone(sink, child.work.root, &child.segments);
            }
        }
    }

    /// What has been booked up to now stays as it is. The work's time must be covered up to now, as it must for the
    /// methods below.
    fn fix_past(&mut self, sink: &mut impl Sink, now: u64) {
        self.book_unawaited_children(sink);
        self.waits.get_or_insert_default().settled_until = now;
    }

    pub fn cross_capture(&mut self, sink: &mut impl Sink, is_entering: bool, now: u64) {
        self.fix_past(sink, now);
        let captures = &mut self.router.captures;
        *captures = captures.saturating_add_signed(if is_entering { 1 } else { -1 });
    }

    pub fn enter_block(
        &mut self,
        sink: &mut impl Sink,
        path: LogicalPathId,
        outside: Labels,
        now: u64,
    ) {
        self.fix_past(sink, now);
        self.router.blocks.push(Block { path, outside });
    }

    /// `sink` books to the partition inside the block.
    pub fn leave_block(&mut self, sink: &mut impl Sink, now: u64) {
        self.fix_past(sink, now);
        self.router.blocks.pop();
    }

    /// A reader is about to take what is booked. A child that is still running stands alone so far.
    pub fn settle(&mut self, sink: &mut impl Sink, now: u64) {
        if !sink.is_in_block() {
            self.book_unawaited_children(sink);
        }
        if let Some(waits) = &mut self.waits {
            waits.settled_until = now;
        }
        if self.starter.is_some() && self.may_stand_alone && !sink.is_in_block() {
            book_standalone(sink, self.identity.root, &std::mem::take(&mut self.history.segments));
        }
    }

    /// Nothing that the work does from now on counts. `None` if nothing did before.
    pub fn end(&mut self, sink: &mut impl Sink, now: u64) -> Option<Arc<Wake>> {
        if std::mem::replace(&mut self.is_silent, true) {
            return None;
        }
        self.book_unawaited_children(sink);
        let segments = std::mem::take(&mut self.history.segments);
        let wake = Arc::new(Wake { has_ended: true, ..self.wake_with(segments, now) });
        let may_stand_alone = self.may_stand_alone;
        match self.starter.take().map(|it| it.upgrade()) {
            Some(Some(ended)) => {
                let mut ended = ended.lock();
                let oldest = (ended.len() >= MOST_UNSEEN)
                    .then(|| Vec::from_iter(ended.drain(..MOST_UNSEEN / 2)));
                ended.push(Child { wake: wake.clone(), may_stand_alone });
                drop(ended);
                for child in oldest.into_iter().flatten().filter(|it| it.may_stand_alone) {
                    book_standalone(sink, child.wake.work.root, &child.wake.segments);
                }
            }
            Some(None) if may_stand_alone => book_standalone(sink, wake.work.root, &wake.segments),
            _ => {}
        }
        Some(wake)
    }
}
