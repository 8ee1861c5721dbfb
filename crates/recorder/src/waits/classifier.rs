//! Splits the time that a thread was off the CPU by its causes.
//!
//! The interpreter's own blocking calls are timed. The remainder is preemption, unless the thread
//! blocked in some other way. Then the remainder is I/O, less the run delay that the kernel reports.

use std::collections::VecDeque;

use yrs_model::{Cause, Dropped, Tally};
use yrs_system::clock::Wait;

use crate::sums::RawBlame;

/// Asking how long a thread was runnable takes microseconds, so a shorter block is all I/O.
const LEAST_WORTH_ASKING_NS: u64 = 1_000_000;

/// Some of a wait's time, and what it is blamed on.
type Part = (RawBlame, Tally);

/// The waits that have been timed.
#[derive(Default)]
pub struct Timed {
    pub parts: Vec<Part>,
    /// Time that was reported earlier with no holder, and whose holder is now known.
    pub settled: Vec<Part>,
    /// How much of the waits came after the thread could have run again.
    pub late: u64,
    /// Of the latest wait on a lock. `None` if there was none, or it goes on.
    pub lock_end: Option<WaitEnd>,
}

#[derive(Clone, Copy)]
pub struct WaitEnd {
    pub at: u64,
    pub has_timed_out: bool,
}

/// A stretch of wall time in which a thread waited.
#[derive(Clone, Copy)]
pub struct Interval {
    pub cause: Cause,
    pub began: u64,
    pub ended: u64,
    /// If this is less than `ended - began`, the thread also computed, at unknown times.
    pub off_cpu: u64,
    /// The native id of the thread that released the lock.
    pub holder: Option<u64>,
}

/// Reports one thread's waits. Any thread may call it. Tests have their own implementation.
pub trait WaitSource: Send {
    /// Forgets all that has happened so far.
    fn start_again(&mut self);
    /// Whether any subscriber wants the causes of waits.
    fn is_watching(&self) -> bool;
    /// Whether the blocking calls are being timed, which some platforms do not allow.
    fn is_timing(&self) -> bool;
    /// A cheap check of whether [`Self::take_timed`] may return anything.
    fn has_timed(&self) -> bool;
    /// The waits timed since the last call. A wait in progress gives its time so far.
    fn take_timed(&mut self) -> Timed;
    /// The waits that are long enough for the timeline, since this was last asked.
    fn take_intervals(&mut self) -> (Vec<Interval>, Dropped);
    /// Whether the thread may have been blocked in anything else since this was last asked.
    fn has_blocked_otherwise(&mut self) -> bool;
    /// The time that the thread has spent runnable since the last call. This is costly. `None` if the thread
    /// may have been preempted, and the kernel does not say for how long.
    fn take_run_delay(&mut self) -> Option<u64>;
    /// This much of the time that was booked as I/O may have been preemption.
    fn note_uncertain_io(&mut self, time: u64);
}

pub struct WaitClassifier {
    pub source: Box<dyn WaitSource>,
    /// Waits not booked yet. The clock counts very short waits as CPU time, and corrects that in later gaps.
    owed: VecDeque<Part>,
    /// An upper bound on how much of the next run delay belongs to waits that are already explained.
    explained_delay: u64,
    /// As in the latest [`Timed`].
    pub lock_end: Option<WaitEnd>,
}

impl WaitClassifier {
    pub fn new(source: Box<dyn WaitSource>) -> Self {
        Self { source, owed: VecDeque::new(), explained_delay: 0, lock_end: None }
    }

    pub fn start_again(&mut self) {
        self.source.start_again();
        (self.owed, self.explained_delay) = Default::default();
    }

    /// Passes `book` parts that sum to no more than the wait. The remainder was preemption.
    /// Returns [`Timed::settled`].
    pub fn explain(&mut self, wait: Wait, mut book: impl FnMut(RawBlame, Tally)) -> Vec<Part> {
        let found = wait.off_cpu() + wait.owed;
        let mut settled = Vec::new();
        if wait.is_measured && (Wait::is_noticeable(found) || self.source.has_timed()) {
            let timed = self.source.take_timed();
            self.find_causes(found, timed.parts, timed.late);
            (settled, self.lock_end) = (timed.settled, timed.lock_end);
        }
        let mut left = wait.off_cpu();
        while let Some((blame, mut tally)) = self.owed.pop_front() {
            if tally.time > left {
                if left > 0 {
                    book(
                        blame.clone(),
                        Tally { time: left, count: std::mem::take(&mut tally.count) },
                    );
                }
                self.owed.push_front((blame, Tally { time: tally.time - left, ..tally }));
                break;
            }
            left -= tally.time;
            if tally.time > 0 {
                book(blame, tally);
            }
        }
        if wait.owed == 0 {
            self.owed.clear();
        }
        settled
    }

    fn find_causes(&mut self, off_cpu: u64, parts: Vec<Part>, late: u64) {
        if !self.source.is_watching() {
            return;
        }
        self.owed.extend(parts);
        self.explained_delay += late;
        let timed: u64 = self.owed.iter().map(|(_, tally)| tally.time).sum();
        let has_blocked = self.source.has_blocked_otherwise();
        let Some(rest) = off_cpu.checked_sub(timed) else {
            return self.shrink(timed, off_cpu);
        };
        if has_blocked && rest >= LEAST_WORTH_ASKING_NS {
            let explained = std::mem::take(&mut self.explained_delay);
            let delay = self.source.take_run_delay();
            if delay.is_none() {
                self.source.note_uncertain_io(rest);
            }
            let preempted = delay.unwrap_or(0).saturating_sub(explained);
            return self.owe_io(rest.saturating_sub(preempted));
        }
        self.explained_delay += rest;
        // `explained_delay` is only an upper bound, which must not grow to hide a later block's delay: it
        // also includes short blocks, and time that a virtual machine's host took.
        if self.explained_delay > 2 * LEAST_WORTH_ASKING_NS {
            self.source.take_run_delay();
            self.explained_delay = 0;
        }
        self.owe_io(if has_blocked { rest } else { 0 });
    }

    fn owe_io(&mut self, time: u64) {
        let blame = RawBlame { cause: Cause::Io, waiter: None, holder: None };
        self.owed.extend((time > 0).then_some((blame, Tally { time, count: 0 })));
    }

    /// Scales the timed waits down. Going to sleep and waking up take CPU time, which is no part of a wait.
    fn shrink(&mut self, from: u64, to: u64) {
        let (mut before, mut shrunk) = (0, 0);
        for (_, tally) in &mut self.owed {
            before += u128::from(tally.time);
            let so_far = (before * u128::from(to) / u128::from(from)) as u64;
            tally.time = so_far - std::mem::replace(&mut shrunk, so_far);
        }
    }
}
