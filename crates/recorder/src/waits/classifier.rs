//! Splits the time that a thread was off the CPU by its causes.
//!
//! The interpreter's own blocking calls are timed. What they leave is being preempted, unless the
//! thread blocked in some other way. Then it is I/O, less what the kernel says it spent runnable.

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
    /// Time that was given earlier with no holder, and has one now.
    pub settled: Vec<Part>,
    /// How much of them came after the thread could have run again.
    pub late: u64,
}

/// A stretch of wall time in which a thread waited.
#[derive(Clone, Copy)]
pub struct Interval {
    pub cause: Cause,
    pub began: u64,
    pub ended: u64,
    /// If this is less than the whole, the thread also computed, and it is not known when.
    pub off_cpu: u64,
    /// The native id of the thread that let go.
    pub holder: Option<u64>,
}

/// What is known of one thread's waiting. Any thread may ask. Tests have their own.
pub trait WaitSource: Send {
    /// Forgets all that has happened so far.
    fn start_again(&mut self);
    /// Whether anyone wants to know.
    fn is_watching(&self) -> bool;
    /// Whether [`Self::take_timed`] may have something. It is cheap.
    fn has_timed(&self) -> bool;
    /// Since this was last asked. A wait that is going on gives its time so far.
    fn take_timed(&mut self) -> Timed;
    /// The waits that are long enough for the timeline, since this was last asked.
    fn take_intervals(&mut self) -> (Vec<Interval>, Dropped);
    /// Whether the thread may have been blocked in anything else since this was last asked.
    fn has_blocked_otherwise(&mut self) -> bool;
    /// The time that it has spent runnable since this was last asked. It is costly. `None` if it
    /// may have been preempted, and the kernel does not say for how long.
    fn take_run_delay(&mut self) -> Option<u64>;
    /// So much of what was booked as I/O may have been preemption.
    fn note_doubt(&mut self, time: u64);
}

pub struct WaitClassifier {
    pub source: Box<dyn WaitSource>,
    /// The clock takes very short waits for CPU time, and pays that back in the gaps that follow.
    owed: VecDeque<Part>,
    /// At most how much of the next run delay is from waits that have been explained.
    explained_delay: u64,
}

impl WaitClassifier {
    pub fn new(source: Box<dyn WaitSource>) -> Self {
        Self { source, owed: VecDeque::new(), explained_delay: 0 }
    }

    pub fn start_again(&mut self) {
        self.source.start_again();
        (self.owed, self.explained_delay) = Default::default();
    }

    /// Gives `book` parts that come to no more than the wait. The rest was being preempted.
    /// It returns what else was timed.
    pub fn explain(&mut self, wait: Wait, mut book: impl FnMut(RawBlame, Tally)) -> Vec<Part> {
        let found = wait.off_cpu() + wait.owed;
        let mut settled = Vec::new();
        if wait.is_measured && (Wait::is_noticeable(found) || self.source.has_timed()) {
            let timed = self.source.take_timed();
            self.find_causes(found, timed.parts, timed.late);
            settled = timed.settled;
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
                self.source.note_doubt(rest);
            }
            let preempted = delay.unwrap_or(0).saturating_sub(explained);
            return self.owe_io(rest.saturating_sub(preempted));
        }
        self.explained_delay += rest;
        // That is only an upper bound, which must not grow to hide a later block's delay: it also
        // has short blocks, and time that a virtual machine's host took.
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

    /// Going to sleep and waking up take CPU time, which is no part of a wait.
    fn shrink(&mut self, from: u64, to: u64) {
        let (mut before, mut shrunk) = (0, 0);
        for (_, tally) in &mut self.owed {
            before += u128::from(tally.time);
            let so_far = (before * u128::from(to) / u128::from(from)) as u64;
            tally.time = so_far - std::mem::replace(&mut shrunk, so_far);
        }
    }
}
