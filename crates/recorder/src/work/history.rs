//! Which logical path a work was on at each time, in bounded space.

use smallvec::SmallVec;
use yrs_model::{LEAST_LONG_NS, Spent};

use super::LogicalPathId;

const MOST_SEGMENTS: usize = 256;
/// An amount of time so small that its position within a longer stretch does not matter.
pub const MOST_SPREAD_NS: u64 = 250_000;

/// An amount of `time` on one logical path, spread evenly over `from..until`.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub logical: LogicalPathId,
    pub spent: Spent,
    pub from: u64,
    pub until: u64,
    pub time: u64,
}

impl Segment {
    pub fn within(self, from: u64, until: u64) -> Option<Self> {
        let (from, until) = (from.max(self.from), until.min(self.until));
        let length = u128::from(until.checked_sub(from).filter(|&it| it > 0)?);
        let time = (u128::from(self.time) * length / u128::from(self.until - self.from)) as u64;
        Some(Self { from, until, time, ..self })
    }

    pub(super) fn key(&self) -> (LogicalPathId, Spent) {
        (self.logical, self.spent)
    }

    /// Whether joining the two would move no more than a little time.
    #[inline(always)]
    fn may_join(&self, other: &Self) -> bool {
        let is_dense = |it: &Self| (it.until - it.from).saturating_sub(it.time) < MOST_SPREAD_NS;
        let gap = other.from.saturating_sub(self.until).max(self.from.saturating_sub(other.until));
        self.key() == other.key()
            && (gap < LEAST_LONG_NS && is_dense(self) && is_dense(other)
                || self.time + other.time < MOST_SPREAD_NS)
    }

    #[inline(always)]
    pub(super) fn join(&mut self, other: &Self) {
        (self.from, self.until) = (self.from.min(other.from), self.until.max(other.until));
        self.time += other.time;
    }
}

#[derive(Default)]
pub struct History {
    pub segments: SmallVec<[Segment; 2]>,
    /// How many older segments were left after they were last joined.
    least: usize,
}

impl History {
    #[inline(always)]
    pub fn add(&mut self, segment: Segment) {
        match self.segments.last_mut() {
            Some(last) if last.may_join(&segment) => last.join(&segment),
            _ => self.join_or_push(segment),
        }
    }

    #[inline(never)]
    fn join_or_push(&mut self, segment: Segment) {
        let mut recent = self.segments.iter_mut().rev().take(4);
        if let Some(recent) = recent.find(|it| it.may_join(&segment)) {
            return recent.join(&segment);
        }
        self.segments.push(segment);
        if self.segments.len() > MOST_SEGMENTS + 2 * self.least {
            self.join_older();
        }
    }

    /// Joins the older segments by key. Waits are for a work's end, so the latest segments keep their times.
    #[cold]
    fn join_older(&mut self) {
        let latest: Vec<_> =
            self.segments.drain(self.segments.len() - MOST_SEGMENTS / 2..).collect();
        self.segments.sort_unstable_by_key(Segment::key);
        self.segments.dedup_by(|next, kept| {
            let is_same = next.key() == kept.key();
            if is_same {
                kept.join(next);
            }
            is_same
        });
        self.least = self.segments.len();
        self.segments.extend(latest);
    }
}
