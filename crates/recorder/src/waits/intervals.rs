//! When each of a thread's long waits happened, for the timeline.
//!
//! A function can wait many times between two events. So the thread's clocks are read as a timed wait
//! begins and ends, and as it lets go of the GIL or takes it, which brackets its I/O.

use yrs_model::{Cause, Dropped, MOST_EVENTS};

use crate::Interval;

/// A wait that continues after a longer break than this counts as a new wait.
const LONGEST_BREAK_NS: u64 = 200_000;

/// One thread's clocks at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    pub wall: u64,
    pub cpu: u64,
    /// How often the thread has blocked. Only the thread itself can find that out.
    pub blockings: Option<u64>,
}

#[derive(Default)]
pub struct Intervals {
    last: Option<Reading>,
    /// The cause of the timed wait that the thread is in.
    cause: Option<Cause>,
    /// The latest timed wait, if that may go on.
    unfinished: Option<Interval>,
    kept: Vec<Interval>,
    dropped: Dropped,
}

/// In each method, `least` is the minimum length of an interval that is kept.
impl Intervals {
    /// Ends the stretch since the last reading.
    pub fn mark(&mut self, now: Reading, least: u64) {
        let Some(then) = self.last.replace(now) else { return };
        let length = now.wall.saturating_sub(then.wall);
        let interval = |cause, began, off_cpu| Interval {
            cause,
            began,
            ended: now.wall,
            off_cpu,
            holder: None,
        };
        if let Some(cause) = self.cause {
            let goes_on =
                |it: &mut Interval| it.cause == cause && then.wall < it.ended + LONGEST_BREAK_NS;
            let began = self.unfinished.take_if(goes_on).map_or(then.wall, |it| it.began);
            self.finish(least);
            self.unfinished = Some(interval(cause, began, now.wall.saturating_sub(began)));
        } else {
            let has_blocked = now.blockings.is_none() || now.blockings != then.blockings;
            let cause = if has_blocked { Cause::Io } else { Cause::Preempted };
            let off_cpu = length.saturating_sub(now.cpu.saturating_sub(then.cpu));
            self.keep(interval(cause, then.wall, off_cpu), least);
        }
    }

    pub fn begin(&mut self, cause: Cause, now: Reading, least: u64) {
        self.mark(now, least);
        self.cause = Some(cause);
    }

    /// `holder` is the native id of the thread that released the lock.
    pub fn end(&mut self, is_over: bool, holder: Option<u64>, now: Reading, least: u64) {
        self.mark(now, least);
        self.cause = None;
        if let Some(interval) = &mut self.unfinished {
            interval.holder = holder;
        }
        if is_over {
            self.finish(least);
        }
    }

    /// For a wait that ends while no timeline is wanted. Nothing is known from then to the next reading.
    pub fn break_off(&mut self) {
        (self.last, self.cause, self.unfinished) = (None, None, None);
    }

    fn finish(&mut self, least: u64) {
        if let Some(interval) = self.unfinished.take() {
            self.keep(interval, least);
        }
    }

    /// A thread may wait forever without an event, so past a limit the shorter intervals are dropped.
    fn keep(&mut self, interval: Interval, least: u64) {
        self.kept.extend((interval.off_cpu >= least).then_some(interval));
        if self.kept.len() > MOST_EVENTS {
            self.kept.sort_unstable_by_key(|it| it.off_cpu);
            for shorter in self.kept.drain(..MOST_EVENTS / 2) {
                self.dropped.add(Dropped { count: 1, longest: shorter.off_cpu });
            }
        }
    }

    /// A wait in progress is returned up to `now`, and its remainder becomes a new interval.
    pub fn take(&mut self, now: Reading, least: u64) -> (Vec<Interval>, Dropped) {
        self.mark(now, least);
        self.finish(least);
        (std::mem::take(&mut self.kept), std::mem::take(&mut self.dropped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Cause::*;

    const MS: u64 = 1_000_000;

    fn at(wall: u64, cpu: u64, blockings: u64) -> Reading {
        Reading { wall: wall * MS, cpu: cpu * MS, blockings: Some(blockings) }
    }

    fn taken(intervals: &mut Intervals, now: Reading) -> Vec<(Cause, u64, u64, u64)> {
        let in_ms = |it: Interval| (it.cause, it.began / MS, it.ended / MS, it.off_cpu / MS);
        intervals.take(now, 3 * MS).0.into_iter().map(in_ms).collect()
    }

    #[test]
    fn each_wait_is_kept_apart_with_what_came_between() {
        let (mut it, least) = (Intervals::default(), 3 * MS);
        it.mark(at(0, 0, 0), least);
        it.begin(Sleep, at(5, 5, 0), least);
        it.end(true, None, at(15, 5, 1), least);
        it.begin(Sleep, at(15, 5, 1), least);
        it.end(true, None, at(19, 5, 2), least);
        it.mark(at(30, 10, 2), least);
        it.mark(at(50, 10, 3), least);
        it.begin(Lock, at(50, 10, 3), least);
        it.end(true, None, at(52, 10, 4), least);
        let expected =
            [(Sleep, 5, 15, 10), (Sleep, 15, 19, 4), (Preempted, 19, 30, 6), (Io, 30, 50, 20)];
        assert_eq!(taken(&mut it, at(53, 11, 4)), expected);
    }

    #[test]
    fn the_turns_of_one_wait_are_joined_and_a_reading_cuts_it() {
        let (mut it, least) = (Intervals::default(), 3 * MS);
        for turn in 0..3 {
            it.begin(Gil, at(2 * turn, 0, turn), least);
            it.end(false, None, at(2 * turn + 2, 0, turn + 1), least);
        }
        it.begin(Gil, at(6, 0, 3), least);
        assert_eq!(taken(&mut it, at(7, 0, 4)), [(Gil, 0, 7, 7)]);
        it.end(true, None, at(11, 0, 4), least);
        assert_eq!(taken(&mut it, at(11, 0, 4)), [(Gil, 7, 11, 4)]);
    }
}
