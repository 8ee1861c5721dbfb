//! One thread's waits: the one that it is in, and those that its recorder has yet to take.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::profile::{Cause, Spot, Tally};
use crate::recorder::{FreshBlame, Holder, Timed};

/// Of one wait's holders, of a thread's turns, and of the parts that have not been taken.
const MOST_KEPT: usize = 256;

/// A thread that blocks again later than this has begun another wait.
const LONGEST_BREAK_NS: u64 = 200_000;

/// How a blocking call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Woken,
    /// This long after its deadline.
    TimedOut(u64),
    /// The thread may go straight back to waiting for the same thing.
    Unfinished,
}

/// A stretch of a wait, and who is to blame for it.
#[derive(Clone)]
pub struct Turn {
    pub from: u64,
    pub until: u64,
    pub holder: Arc<Holder>,
}

pub struct OpenWait {
    pub cause: Cause,
    waiter: Option<Arc<Spot>>,
    /// Of what it is blocked on, or `None` between two calls.
    pub address: Option<usize>,
    /// Its time after this has not been looked at.
    pub since: u64,
    /// Earlier time that is to go to the next holder.
    unblamed: u64,
    /// When it could first have run again.
    woken_at: Option<u64>,
    /// The latest is last.
    holders: Vec<(Arc<Holder>, Tally)>,
}

#[derive(Default)]
pub struct Seat {
    pub wait: Option<OpenWait>,
    /// Who its latest waits for locks are blamed on, oldest first.
    pub turns: VecDeque<Turn>,
    parts: IndexMap<FreshBlame, Tally, FxBuildHasher>,
    late: u64,
}

impl Seat {
    /// `waiter` is not asked for again while a wait goes on.
    pub fn begin(
        &mut self,
        (cause, address): (Cause, usize),
        waiter: impl FnOnce() -> Option<Arc<Spot>>,
        now: u64,
    ) {
        match &mut self.wait {
            Some(wait) if wait.cause == cause && now < wait.since + LONGEST_BREAK_NS => {
                (wait.address, wait.since) = (Some(address), now)
            }
            _ => {
                self.close();
                let (waiter, address, holders) = (waiter(), Some(address), Vec::new());
                let (since, unblamed, woken_at) = (now, 0, None);
                self.wait =
                    Some(OpenWait { cause, waiter, address, since, unblamed, woken_at, holders });
            }
        }
    }

    /// Blames the wait on the turn's holder, up to the turn's end.
    pub fn blame(&mut self, turn: Turn) {
        let Some(wait) = &mut self.wait else { return };
        let time = turn.until.saturating_sub(wait.since) + std::mem::take(&mut wait.unblamed);
        wait.since = wait.since.max(turn.until);
        match wait.holders.iter().rposition(|(holder, _)| *holder == turn.holder) {
            Some(at) => {
                wait.holders[at].1.time += time;
                wait.holders[at..].rotate_left(1);
            }
            None => wait.holders.push((turn.holder.clone(), Tally { time, count: 1 })),
        }
        if wait.holders.len() > MOST_KEPT {
            self.file_holders();
        }
        if self.wait.as_ref().is_some_and(|wait| wait.cause == Cause::Lock) {
            self.remember(turn);
        }
    }

    /// A long convoy's head is its oldest turn, so a short one goes first while there are such.
    fn remember(&mut self, turn: Turn) {
        if self.turns.len() == MOST_KEPT {
            let length = |at: &usize| self.turns[*at].until - self.turns[*at].from;
            let is_stale = self.turns[0].until + length(&0) * 4 < turn.from;
            let shortest = if is_stale { None } else { (0..MOST_KEPT).min_by_key(length) };
            self.turns.remove(shortest.unwrap_or(0));
        }
        self.turns.push_back(turn);
    }

    pub fn note_waking(&mut self, now: u64) {
        self.wait.as_mut().map(|wait| wait.woken_at.get_or_insert(now));
    }

    pub fn end(&mut self, outcome: Outcome, now: u64) {
        let Some(wait) = &mut self.wait else { return };
        wait.address = None;
        wait.unblamed += now.saturating_sub(std::mem::replace(&mut wait.since, now));
        self.late += wait.woken_at.take().map_or(0, |woken| now.saturating_sub(woken));
        if let Outcome::TimedOut(late) = outcome {
            wait.unblamed += wait.holders.drain(..).map(|(_, it)| it.time).sum::<u64>();
            self.late += late;
        }
        if outcome != Outcome::Unfinished {
            self.close();
        }
    }

    /// The thread has gone on to something else.
    pub fn close(&mut self) {
        // The time from the last holder's letting go until this thread runs is that one's too.
        if let Some(wait) = &mut self.wait
            && let Some((_, last)) = wait.holders.last_mut()
        {
            last.time += std::mem::take(&mut wait.unblamed);
        }
        self.file(1);
        self.wait = None;
    }

    /// `count` is for the time that has no holder.
    fn file(&mut self, count: u64) {
        self.file_holders();
        let Some(wait) = &mut self.wait else { return };
        let blame = FreshBlame { cause: wait.cause, waiter: wait.waiter.clone(), holder: None };
        let time = std::mem::take(&mut wait.unblamed);
        self.keep(blame, Tally { time, count });
    }

    fn file_holders(&mut self) {
        let Some(wait) = &mut self.wait else { return };
        let (cause, waiter, holders) =
            (wait.cause, wait.waiter.clone(), std::mem::take(&mut wait.holders));
        wait.holders.extend(holders.last().map(|(last, _)| (last.clone(), Tally::default())));
        for (holder, tally) in holders {
            self.keep(FreshBlame { cause, waiter: waiter.clone(), holder: Some(holder) }, tally);
        }
    }

    /// A thread may wait for ever without an event, so past a limit new parts lose their detail.
    fn keep(&mut self, mut blame: FreshBlame, tally: Tally) {
        if self.parts.len() >= 4 * MOST_KEPT && !self.parts.contains_key(&blame) {
            blame.waiter = None;
            let has_room = self.parts.len() < 8 * MOST_KEPT || self.parts.contains_key(&blame);
            blame.holder.take_if(|_| !has_room);
        }
        if tally.time > 0 {
            *self.parts.entry(blame).or_default() += tally;
        }
    }

    pub fn take(&mut self, now: u64) -> Timed {
        if let Some(wait) = self.wait.as_mut().filter(|wait| wait.address.is_some()) {
            wait.unblamed += now.saturating_sub(wait.since);
            wait.since = wait.since.max(now);
        }
        self.file(0);
        Timed { parts: self.parts.drain(..).collect(), late: std::mem::take(&mut self.late) }
    }
}
