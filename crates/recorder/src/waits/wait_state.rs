//! One thread's waits: the one that it is in, and those that its recorder has yet to take.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use yrs_model::{Cause, StackTrace, Tally};

use super::intervals::Intervals;
use crate::{Holder, RawBlame, Timed, WaitEnd};

/// Past this many holders of one wait, the brief ones are known only by their stack traces.
const MOST_NAMED: usize = 16;
/// Past this many holders, their times become pending parts before the wait is over.
const MOST_HOLDERS: usize = 64;
const MOST_PARTS: usize = 1024;
/// A thread that blocks again later than this has begun another wait.
const LONGEST_BREAK_NS: u64 = 200_000;
/// The longest break after spinning on a lock. The thread may lose the GIL or its processor before it blocks.
const LONGEST_PAUSE_NS: u64 = 50_000_000;
/// The longest break for running a signal handler.
const LONGEST_HANDLER_NS: u64 = 1_000_000_000;

/// How a blocking call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Woken,
    /// Holds how long after its deadline the call returned.
    TimedOut(u64),
    /// The thread may go straight back to waiting for the same thing.
    Unfinished,
    /// The thread may go back to the same wait after a signal handler.
    Interrupted,
}

pub struct OpenWait {
    pub cause: Cause,
    waiter: Option<Arc<StackTrace>>,
    /// The address that the thread is blocked on, or `None` between two blocking calls.
    pub address: Option<usize>,
    began: u64,
    /// The wait began before waits were timed, so no wrapper will report its end.
    is_presumed: bool,
    /// The time after this has not been accounted for.
    pub since: u64,
    /// Earlier time that is to go to the next holder.
    unblamed: u64,
    /// How much of the time in `unblamed` and `holders` has already been reported, with no holder.
    given: u64,
    /// When the thread could first have run again.
    woken_at: Option<u64>,
    /// The latest is last.
    holders: SmallVec<[(Arc<Holder>, Tally); 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PresentWait {
    pub cause: Cause,
    pub address: usize,
    pub time: u64,
    /// The wait began before waits were timed, so it has lasted longer than `time`.
    pub is_presumed: bool,
}

impl OpenWait {
    fn new(cause: Cause, waiter: Option<Arc<StackTrace>>, began: u64) -> Self {
        Self {
            cause,
            waiter,
            address: None,
            began,
            is_presumed: false,
            since: 0,
            unblamed: 0,
            given: 0,
            woken_at: None,
            holders: SmallVec::new(),
        }
    }

    /// Charges `time` to a holder. Returns the stored holder, which is anonymous if there are too many.
    fn add(&mut self, holder: &Arc<Holder>, time: u64) -> &Arc<Holder> {
        let so_far = || self.holders.iter().map(|(_, tally)| tally.time).sum::<u64>();
        let is_in_crowd = self.holders.len() >= MOST_NAMED && time < so_far() / 4;
        let is_it = |(known, _): &(Arc<Holder>, _)| match is_in_crowd {
            true => known.thread_name.is_none() && known.stack_trace == holder.stack_trace,
            false => known == holder,
        };
        let crowd = || Holder { stack_trace: holder.stack_trace.clone(), ..Holder::default() };
        match self.holders.iter().rposition(is_it) {
            Some(at) => self.holders[at..].rotate_left(1),
            None if is_in_crowd => self.holders.push((crowd().into(), Tally { time: 0, count: 1 })),
            None => self.holders.push((holder.clone(), Tally { time: 0, count: 1 })),
        }
        let last = self.holders.len() - 1;
        self.holders[last].1.time += time;
        &self.holders[last].0
    }

    fn blame(&self, holder: Option<Arc<Holder>>) -> RawBlame {
        RawBlame { cause: self.cause, waiter: self.waiter.clone(), holder }
    }
}

const MOST_BLAMED: usize = 64;

/// A stretch of a wait, and who is to blame for it.
pub struct Blamed {
    pub from: u64,
    pub until: u64,
    pub holder: Arc<Holder>,
    /// Whether the waiter and the holder were both in the user's code.
    pub in_user_code: bool,
}

pub fn in_user_code(stack_trace: &Option<Arc<StackTrace>>) -> bool {
    stack_trace.as_ref().is_some_and(|stack_trace| stack_trace.is_users())
}

/// Who a thread's latest lock waits are blamed on, oldest first, for when it makes another thread wait.
#[derive(Default)]
pub struct BlameHistory(VecDeque<Blamed>);

impl BlameHistory {
    pub fn add(&mut self, blamed: Blamed) {
        match self.0.back_mut() {
            Some(last) if last.until == blamed.from && last.holder == blamed.holder => {
                last.until = blamed.until
            }
            _ => self.0.push_back(blamed),
        }
        if self.0.len() > MOST_BLAMED {
            self.keep_half();
        }
    }

    /// Keeps the entries that are long for their age, as the head of a lock convoy is.
    fn keep_half(&mut self) {
        let now = self.0.back().map_or(0, |last| last.until);
        let worth = |it: &Blamed| (it.until - it.from) as f64 / (now - it.from) as f64;
        let mut history = Vec::from(std::mem::take(&mut self.0));
        history.select_nth_unstable_by(MOST_BLAMED / 2, |a, b| worth(b).total_cmp(&worth(a)));
        history.truncate(MOST_BLAMED / 2);
        history.sort_unstable_by_key(|it| it.from);
        self.0 = history.into();
    }

    pub fn after(&self, moment: u64) -> impl Iterator<Item = &Blamed> {
        self.0.range(self.0.partition_point(|it| it.until <= moment)..)
    }
}

/// The waits that the recorder has yet to take.
#[derive(Default)]
struct Pending {
    parts: IndexMap<RawBlame, Tally, FxBuildHasher>,
    settled: Vec<(RawBlame, Tally)>,
    late: u64,
    lock_end: Option<WaitEnd>,
}

impl Pending {
    /// A thread may wait for ever without an event, so past a limit new parts lose their detail.
    fn add(&mut self, mut blame: RawBlame, tally: Tally) {
        if self.parts.len() >= MOST_PARTS && !self.parts.contains_key(&blame) {
            blame.waiter = None;
            let has_room = self.parts.len() < 2 * MOST_PARTS || self.parts.contains_key(&blame);
            blame.holder.take_if(|_| !has_room);
        }
        if tally.time > 0 {
            *self.parts.entry(blame).or_default() += tally;
        }
    }

    fn add_holders(&mut self, wait: &mut OpenWait) {
        let holders = std::mem::take(&mut wait.holders);
        wait.holders.extend(holders.last().map(|(last, _)| (last.clone(), Tally::default())));
        for (holder, mut tally) in holders {
            let (blame, time) = (wait.blame(Some(holder)), tally.time.min(wait.given));
            (wait.given, tally.time) = (wait.given - time, tally.time - time);
            if time > 0 && self.settled.len() < MOST_PARTS {
                let count = if tally.time == 0 { tally.count } else { 0 };
                self.settled.push((blame.clone(), Tally { time, count }));
            }
            self.add(blame, tally);
        }
    }

    /// `unblamed` is all the time so far that has no holder, and `count` goes with it.
    fn add_so_far(&mut self, wait: &mut OpenWait, unblamed: u64, count: u64) {
        self.add_holders(wait);
        let time = unblamed.saturating_sub(wait.given);
        wait.given += time;
        self.add(wait.blame(None), Tally { time, count });
    }
}

#[derive(Default)]
pub struct WaitState {
    pub wait: Option<OpenWait>,
    interrupted: Option<OpenWait>,
    pub history: BlameHistory,
    pending: Pending,
    pub intervals: Intervals,
}

impl WaitState {
    /// `waiter` is not called if this continues the current wait.
    pub fn begin(
        &mut self,
        (cause, address): (Cause, usize),
        waiter: impl FnOnce() -> Option<Arc<StackTrace>>,
        now: u64,
    ) {
        let goes_on = |it: &OpenWait| it.cause == cause && now <= it.since + LONGEST_BREAK_NS;
        if !self.wait.as_ref().is_some_and(goes_on) {
            let waiter = waiter();
            let is_recent = |it: &OpenWait, cause, within| {
                it.cause == cause && it.waiter == waiter && now < it.since + within
            };
            if self.wait.as_ref().is_some_and(|it| is_recent(it, Cause::Lock, LONGEST_PAUSE_NS)) {
                self.interrupt();
            } else {
                self.close();
            }
            let resumed = self.interrupted.take_if(|it| is_recent(it, cause, LONGEST_HANDLER_NS));
            self.wait = resumed.or_else(|| Some(OpenWait::new(cause, waiter, now)));
        }
        if let Some(wait) = &mut self.wait {
            (wait.address, wait.since) = (Some(address), now);
        }
    }

    pub fn mark_presumed(&mut self) {
        if let Some(wait) = &mut self.wait {
            wait.is_presumed = true;
        }
    }

    /// The thread has been heard from, so a wait that it was only presumed to be in is over.
    pub fn end_presumed(&mut self, now: u64) {
        if self.wait.as_ref().is_some_and(|wait| wait.is_presumed) {
            self.end(Outcome::Woken, now);
        }
    }

    pub fn present_wait(&self, now: u64) -> Option<PresentWait> {
        let &OpenWait { cause, address, began, is_presumed, .. } = self.wait.as_ref()?;
        Some(PresentWait { cause, address: address?, time: now.saturating_sub(began), is_presumed })
    }

    /// Blames the wait, up to a moment, on a holder.
    pub fn blame(&mut self, holder: &Arc<Holder>, until: u64) {
        let Some(wait) = self.wait.as_mut().filter(|wait| until > wait.since) else { return };
        let from = std::mem::replace(&mut wait.since, until);
        let time = until - from + std::mem::take(&mut wait.unblamed);
        let is_lock = wait.cause == Cause::Lock;
        let in_user_code = in_user_code(&wait.waiter) && in_user_code(&holder.stack_trace);
        let holder = wait.add(holder, time);
        if is_lock {
            self.history.add(Blamed { from, until, holder: holder.clone(), in_user_code });
        }
        if wait.holders.len() > MOST_HOLDERS {
            self.pending.add_holders(wait);
        }
    }

    /// The native id of the thread that most recently released the lock.
    pub fn last_holder(&self) -> Option<u64> {
        self.wait.as_ref()?.holders.last()?.0.native_id
    }

    pub fn note_waking(&mut self, now: u64) {
        if let Some(wait) = &mut self.wait {
            wait.woken_at.get_or_insert(now);
        }
    }

    /// This much of the wait was spent ready to run.
    pub fn note_lateness(&mut self, time: u64) {
        self.pending.late += time;
    }

    pub fn end(&mut self, outcome: Outcome, now: u64) {
        let Some(wait) = &mut self.wait else { return };
        wait.address = None;
        wait.unblamed += now.saturating_sub(std::mem::replace(&mut wait.since, now));
        self.pending.late += wait.woken_at.take().map_or(0, |woken| now.saturating_sub(woken));
        if wait.cause == Cause::Lock {
            let has_timed_out = matches!(outcome, Outcome::TimedOut(_));
            let is_over = has_timed_out || outcome == Outcome::Woken;
            self.pending.lock_end = is_over.then_some(WaitEnd { at: now, has_timed_out });
        }
        match outcome {
            Outcome::Woken => self.close(),
            Outcome::TimedOut(late) => {
                wait.unblamed += wait.holders.drain(..).map(|(_, it)| it.time).sum::<u64>();
                self.pending.late += late;
                self.close();
            }
            Outcome::Unfinished => {}
            Outcome::Interrupted => self.interrupt(),
        }
    }

    /// The wait is set aside, and goes on if the thread soon blocks at the same stack trace.
    fn interrupt(&mut self) {
        let Some(wait) = &mut self.wait else { return };
        self.pending.add_so_far(wait, wait.unblamed, 0);
        self.interrupted = self.wait.take();
    }

    /// The thread has gone on to something else.
    pub fn close(&mut self) {
        let Some(mut wait) = self.wait.take() else { return };
        let mut unblamed = wait.unblamed;
        // The time from the last release until this thread runs is blamed on the last holder too.
        if let Some((_, last)) = wait.holders.last_mut() {
            last.time += std::mem::take(&mut unblamed);
        }
        self.pending.add_so_far(&mut wait, unblamed, 1);
    }

    pub fn take(&mut self, now: u64) -> Timed {
        if let Some(wait) = &mut self.wait {
            let blocked = wait.address.map_or(0, |_| now.saturating_sub(wait.since));
            self.pending.add_so_far(wait, wait.unblamed + blocked, 0);
            self.pending.lock_end.take_if(|_| wait.cause == Cause::Lock && blocked > 0);
        }
        let Pending { parts, settled, late, lock_end } = &mut self.pending;
        let (settled, late) = (std::mem::take(settled), std::mem::take(late));
        Timed { parts: parts.drain(..).collect(), settled, late, lock_end: lock_end.take() }
    }
}
