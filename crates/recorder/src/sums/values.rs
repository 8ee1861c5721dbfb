//! A node's values: the common ones that every call adds to, and the rare ones that most nodes lack.

use std::ops::{Index, IndexMut};

use yrs_model::{COLUMNS, Histogram, LEAST_LONG_NS, Measure, Result, SparseValues, Values};
use yrs_system::clock::PackedStamp;

use super::Enclosures;
use crate::PathId;

/// The values of a node, or of an absorbed entry, with what they are keyed by.
pub type PathValues<'a> = (PathId, Enclosures, CommonValues, Option<&'a RareValues>);

/// All of the wall time counts as CPU time, less [`RareValues::off_cpu`].
#[derive(Clone, Copy, Default)]
pub struct CommonValues {
    pub calls: u64,
    pub max_call: u64,
    /// The total time, and then own time.
    pub wall: [u64; 2],
    pub overhead: [u64; 2],
}

impl CommonValues {
    #[inline(always)]
    pub fn of(calls: u64, max_call: u64, times: [PackedStamp; 2]) -> Self {
        let (wall, overhead) = (times.map(PackedStamp::wall), times.map(PackedStamp::overhead));
        Self { calls, max_call, wall, overhead }
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.max_call = self.max_call.max(other.max_call);
        for at in 0..2 {
            self.wall[at] += other.wall[at];
            self.overhead[at] += other.overhead[at];
        }
    }

    #[inline(always)]
    fn sums(&self) -> [(Measure, u64); 5] {
        [
            (Measure::Calls, self.calls),
            (Measure::OnStack, self.wall[0]),
            (Measure::WallOwn, self.wall[1]),
            (Measure::OverheadTotal, self.overhead[0]),
            (Measure::OverheadOwn, self.overhead[1]),
        ]
    }

    /// These values, added to those in `rare`.
    #[inline(always)]
    pub fn with(&self, rare: Option<&RareValues>) -> SparseValues {
        let Some(rare) = rare else {
            let [calls, total, own, overhead, own_overhead] = self.sums();
            let cpu = [(Measure::CpuTotal, total.1), (Measure::CpuOwn, own.1)];
            let longest = (Measure::MaxCall, self.max_call);
            let all = [calls, total, own, overhead, own_overhead, cpu[0], cpu[1], longest];
            return SparseValues::of(all);
        };
        let mut values = rare.values();
        for (measure, value) in self.sums() {
            values[measure] += value;
        }
        values[Measure::MaxCall] = values[Measure::MaxCall].max(self.max_call);
        values[Measure::CpuTotal] = values[Measure::OnStack] - rare.off_cpu[0];
        values[Measure::CpuOwn] = values[Measure::WallOwn] - rare.off_cpu[1];
        values.into()
    }
}

/// The measures that every generator, coroutine or long call has: two maxima, and then sums. Other rare
/// measures are allocated on first use.
const INLINE: [Measure; 6] = {
    use Measure::*;
    [MaxStep, MaxCall, Resumes, Ranked, Awaited, AwaitedOwn]
};
const PLACES: [Option<usize>; COLUMNS] = Measure::places_among(&INLINE);

/// Indexed by stored [`Measure`].
#[derive(Clone, Default)]
pub struct RareValues {
    inline: [u64; INLINE.len()],
    /// Of the total time, and of own time.
    pub off_cpu: [u64; 2],
    pub durations: Histogram,
    others: Option<Box<Values>>,
}

impl RareValues {
    /// Adds a finished call to the histogram for percentiles.
    #[inline(always)]
    pub fn rank(&mut self, wall: u64) {
        if wall < LEAST_LONG_NS { self.durations.short += 1 } else { self.durations.note(wall) }
    }

    /// For a measure that is a maximum.
    #[inline(always)]
    pub fn raise(&mut self, measure: Measure, value: u64) {
        self[measure] = self[measure].max(value);
    }

    /// Takes over sums that are too large for a node.
    #[cold]
    pub fn spill(&mut self, common: CommonValues) {
        for (measure, value) in common.sums() {
            self[measure] += value;
        }
    }

    #[inline]
    fn values(&self) -> Values {
        let mut values = self.others.as_deref().copied().unwrap_or_default();
        for (measure, value) in INLINE.into_iter().zip(self.inline) {
            values[measure] = value;
        }
        values
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.inline.iter().chain(&self.off_cpu).all(|&value| value == 0)
            && self.durations.is_empty()
            && self.others.is_none()
    }

    /// Keeps the histogram's memory, which the node is likely to need again.
    #[inline]
    pub fn clear(&mut self) {
        (self.inline, self.off_cpu, self.others) = Default::default();
        self.durations.clear();
    }

    #[inline]
    pub fn add(&mut self, other: &Self) -> Result<()> {
        for (at, (ours, theirs)) in self.inline.iter_mut().zip(other.inline).enumerate() {
            *ours = if at < 2 { theirs.max(*ours) } else { ours.saturating_add(theirs) };
        }
        self.off_cpu = [0, 1].map(|at| self.off_cpu[at] + other.off_cpu[at]);
        self.durations.add(&other.durations);
        other.others.as_ref().map_or(Ok(()), |it| self.others.get_or_insert_default().add(it))
    }
}

impl Index<Measure> for RareValues {
    type Output = u64;
    #[inline(always)]
    fn index(&self, measure: Measure) -> &u64 {
        match PLACES[measure.column()] {
            Some(at) => &self.inline[at],
            None => self.others.as_ref().map_or(&0, |others| &others[measure]),
        }
    }
}

impl IndexMut<Measure> for RareValues {
    #[inline(always)]
    fn index_mut(&mut self, measure: Measure) -> &mut u64 {
        match PLACES[measure.column()] {
            Some(at) => &mut self.inline[at],
            None => &mut self.others.get_or_insert_default()[measure],
        }
    }
}
