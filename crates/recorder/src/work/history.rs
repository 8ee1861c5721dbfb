//! What a work was doing at each time, in bounded space.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use yrs_model::{LEAST_LONG_NS, NONE, TimeKind};

use super::LogicalPathId;
use crate::Holder;

const MOST_SEGMENTS: usize = 256;
/// An amount of time so small that its position within a longer stretch does not matter.
pub const MOST_SPREAD_NS: u64 = 250_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    /// [`NONE`] outside all recorded calls. Whoever waited for that time has it at the place of the wait.
    pub logical: LogicalPathId,
    /// The path that entered the tag's block that this was in, or [`NONE`].
    pub block: LogicalPathId,
    /// That block is the work's own, whose partition has the time as if it were in none.
    pub is_own_block: bool,
    /// See [`Part::line`](yrs_model::Part::line).
    pub line: u32,
    pub kind: TimeKind,
    pub is_awaiting: bool,
    /// This is other work's time, which fills a wait for that work.
    pub is_followed: bool,
    /// Other work has waited for this time, and has it on its own critical path.
    pub is_waited_for: bool,
    pub holder: Option<Arc<Holder>>,
}

/// Each long call of a request is hashed, so this takes only the fields that tell most activities apart.
impl Hash for Activity {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let place = u64::from(self.logical) << 32 | u64::from(self.line ^ self.block << 16);
        state.write_u64(place << 4 | self.kind as u64);
        if let Some(holder) = &self.holder {
            holder.hash(state);
        }
    }
}

impl Activity {
    #[inline(always)]
    pub fn new(logical: LogicalPathId, line: u32, kind: TimeKind, is_awaiting: bool) -> Self {
        Self {
            logical,
            block: NONE,
            is_own_block: false,
            line,
            kind,
            is_awaiting,
            is_followed: false,
            is_waited_for: false,
            holder: None,
        }
    }

    #[inline(always)]
    pub fn during(self, from: u64, until: u64) -> Segment {
        Segment { activity: self, from, until, time: until - from }
    }
}

/// An amount of `time` in one activity, spread evenly over `from..until`.
#[derive(Clone, Debug)]
pub struct Segment {
    pub activity: Activity,
    pub from: u64,
    pub until: u64,
    pub time: u64,
}

impl Segment {
    /// The times of neighbouring periods add up exactly.
    pub fn within(&self, from: u64, until: u64) -> Option<Self> {
        let (from, until) = (from.max(self.from), until.min(self.until));
        let time_before = |moment: u64| {
            if moment == self.from || moment == self.until {
                return if moment == self.from { 0 } else { self.time };
            }
            let [part, whole] = [moment, self.until].map(|it| u128::from(it - self.from));
            (u128::from(self.time) * part / whole) as u64
        };
        let time = (from < until).then(|| time_before(until) - time_before(from))?;
        Some(Self { activity: self.activity.clone(), from, until, time })
    }

    /// Whether joining the two would move no more than a little time.
    #[inline(always)]
    fn may_join(&self, other: &Self) -> bool {
        let is_dense = |it: &Self| (it.until - it.from).saturating_sub(it.time) < MOST_SPREAD_NS;
        let gap = other.from.saturating_sub(self.until).max(self.from.saturating_sub(other.until));
        self.activity == other.activity
            && (gap < LEAST_LONG_NS && is_dense(self) && is_dense(other)
                || self.time + other.time < MOST_SPREAD_NS)
    }

    #[inline(always)]
    fn join(&mut self, other: &Self) {
        (self.from, self.until) = (self.from.min(other.from), self.until.max(other.until));
        self.time += other.time;
    }
}

pub type Segments = SmallVec<[Segment; 2]>;

/// The parts of `segments` that lie in a period.
pub fn within(segments: &[Segment], from: u64, until: u64) -> impl Iterator<Item = Segment> {
    segments.iter().filter(move |it| it.until > from).filter_map(move |it| it.within(from, until))
}

#[derive(Default)]
pub struct History {
    pub segments: Segments,
    /// How many older segments were left after they were last joined.
    joined_count: u32,
    /// Whether the segments are booked already, and are kept only for those whom the work wakes.
    pub may_forget: bool,
}

impl History {
    /// As [`Self::add`], for a task's own wait for its turn, if the latest segment is another such. Says whether it is.
    #[inline(always)]
    pub fn extend_turns(
        &mut self,
        (logical, line): (LogicalPathId, u32),
        from: u64,
        until: u64,
    ) -> bool {
        let Some(last) = self.segments.last_mut() else { return false };
        let it = &last.activity;
        let is_same = (it.logical, it.line, it.kind, it.block)
            == (logical, line, TimeKind::Loop, NONE)
            && !(it.is_followed || it.is_waited_for)
            && it.holder.is_none();
        let is_joined = is_same
            && from.wrapping_sub(last.until) < LEAST_LONG_NS
            && (last.until - last.from).saturating_sub(last.time) < MOST_SPREAD_NS;
        if is_joined {
            (last.until, last.time) = (until, last.time + (until - from));
        }
        is_joined
    }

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
        self.push(segment);
    }

    pub fn push(&mut self, segment: Segment) {
        self.segments.push(segment);
        if self.segments.len() > MOST_SEGMENTS + 2 * self.joined_count as usize {
            self.join_older();
        }
    }

    /// Joins the older segments by activity. Most waits are for the latest ones, so those keep their times.
    #[cold]
    fn join_older(&mut self) {
        let mut older = IndexMap::<_, Segment, FxBuildHasher>::default();
        for mut segment in self.segments.drain(..self.segments.len() - MOST_SEGMENTS / 2) {
            // Each request is a holder of its own, so there is no other limit to their number.
            segment.activity.holder.take_if(|_| older.len() > 4 * MOST_SEGMENTS);
            let known = older.entry(segment.activity.clone());
            known.and_modify(|it| it.join(&segment)).or_insert(segment);
        }
        if self.may_forget {
            older.sort_unstable_by(|_, a, _, b| b.time.cmp(&a.time));
            older.truncate(MOST_SEGMENTS / 4);
        }
        self.joined_count = older.len() as u32;
        self.segments.insert_many(0, older.into_values());
    }

    /// Removes and returns what there is after a moment, of the segments that `is_wanted` accepts.
    pub fn take_after(
        &mut self,
        moment: u64,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> Vec<Segment> {
        let mut taken = Vec::new();
        self.segments.retain_mut(|it| {
            let is_taken = it.until > moment && is_wanted(it);
            let Some(later) = is_taken.then(|| it.within(moment, u64::MAX)).flatten() else {
                return true;
            };
            (it.until, it.time) = (later.from, it.time - later.time);
            taken.push(later);
            it.time > 0
        });
        taken
    }
}
