//! The periods of a work's time that are attributed to a logical path. A call gets what its callees left.

use smallvec::{SmallVec, smallvec};

use super::history::MOST_SPREAD_NS;

#[derive(Clone, Copy)]
pub struct Stretch {
    pub from: u64,
    pub until: u64,
    /// How much of the stretch is still unattributed.
    pub time: u64,
}

/// Sorted and disjoint. The first stretch starts at time zero.
pub struct Covered(SmallVec<[Stretch; 3]>);

impl Covered {
    pub fn up_to(until: u64) -> Self {
        Self(smallvec![Stretch { from: 0, until, time: 0 }])
    }

    pub fn stretches(&self) -> usize {
        self.0.len()
    }

    pub fn is_whole(&self, now: u64) -> bool {
        self.0.first().is_some_and(|it| it.until >= now)
    }

    pub fn cover_all(&mut self, now: u64) {
        *self = Self::up_to(now);
    }

    /// Covers `from..now`, if that comes after all that is covered. Otherwise does nothing, and gives `false`.
    #[inline(always)]
    pub fn append(&mut self, from: u64, now: u64) -> bool {
        let is_later = self.0.last().is_some_and(|it| it.until < from) && from <= now;
        if is_later {
            self.0.push(Stretch { from, until: now, time: 0 });
        }
        is_later
    }

    /// Covers `from..now`, and returns each part that was uncovered, the latest first.
    #[inline]
    pub fn fill(&mut self, from: u64, now: u64) -> SmallVec<[Stretch; 3]> {
        let mut gaps = SmallVec::new();
        let mut whole = Stretch { from: now, until: now, time: 0 };
        while let Some(&last) = self.0.last().filter(|it| it.until >= from) {
            self.0.pop();
            if last.until < whole.from {
                gaps.push(Stretch {
                    from: last.until,
                    until: whole.from,
                    time: whole.from - last.until,
                });
            }
            if last.from < from {
                whole.time = last.time;
            } else if last.time > 0 {
                gaps.push(last);
            }
            whole.from = whole.from.min(last.from);
        }
        if from < whole.from {
            gaps.push(Stretch { from, until: whole.from, time: whole.from - from });
        }
        self.0.push(Stretch { from: from.min(whole.from), ..whole });
        gaps
    }

    /// Whether nothing after this moment is covered.
    pub fn ends_by(&self, moment: u64) -> bool {
        self.0.last().is_some_and(|it| it.until <= moment)
    }

    /// If less than `least` of a call is uncovered, leaves that time to its caller and returns `true`.
    ///
    /// Joins stretches that no open call can tell apart, so that a loop of awaits takes constant space.
    #[inline(always)]
    pub fn pass_on(&mut self, (from, now): (u64, u64), least: u64, caller_began: u64) -> bool {
        let (all, mut time) = (&mut self.0[..], now.saturating_sub(from));
        let mut first = all.len();
        while let [.., last] = &all[..first]
            && last.from >= from.max(1)
        {
            (first, time) = (first - 1, time.saturating_sub(last.until - last.from - last.time));
        }
        let Some([.., before, next]) = all.get_mut(..=first) else { return false };
        if time >= least || before.until > from {
            return false;
        }
        let joined = before.time + (from - before.until) + time;
        if caller_began <= before.from && before.from > 0 && joined < MOST_SPREAD_NS {
            (before.until, before.time) = (now, joined);
            self.0.truncate(first);
        } else {
            *next = Stretch { from, until: now, time };
            self.0.truncate(first + 1);
        }
        true
    }
}
