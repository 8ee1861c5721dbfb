//! A node's values: the common ones that every call adds to, and the rare ones that most nodes lack.

use std::ops::{Index, IndexMut};

use yrs_model::{COLUMNS, Histogram, LEAST_LONG_NS, Measure, Result, SparseValues, Values};
use yrs_system::clock::Stamp;

use super::Enclosures;
use crate::PathId;

/// The values of a node, or of an absorbed entry, with what they are keyed by.
pub type PathValues<'a> = (PathId, Enclosures, &'a CommonValues, Option<&'a RareValues>);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CommonValues {
    pub calls: u64,
    pub max_call: u64,
    pub total: Stamp,
    pub own: Stamp,
}

impl CommonValues {
    /// CPU time is part of wall time, so it need not be checked.
    #[inline(always)]
    pub fn is_zero(&self) -> bool {
        self.calls | self.max_call | self.total.wall | self.own.wall == 0
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.max_call = self.max_call.max(other.max_call);
        self.total += other.total;
        self.own += other.own;
    }

    /// These values, with all other measures from `rare`.
    #[inline(always)]
    pub fn with(&self, rare: Option<&RareValues>) -> SparseValues {
        let common = [
            (Measure::Calls, self.calls),
            (Measure::MaxCall, self.max_call),
            (Measure::OnStack, self.total.wall),
            (Measure::CpuTotal, self.total.cpu),
            (Measure::WallOwn, self.own.wall),
            (Measure::CpuOwn, self.own.cpu),
            (Measure::OverheadTotal, self.total.overhead),
            (Measure::OverheadOwn, self.own.overhead),
        ];
        let Some(rare) = rare else { return SparseValues::of(common) };
        let mut values = rare.values();
        for (measure, value) in common {
            values[measure] = value;
        }
        values.into()
    }
}

/// The measures that every generator or coroutine has. Other rare measures are allocated on first use.
const OF_STEPS: [Measure; 5] = {
    use Measure::*;
    [MaxStep, Resumes, Ranked, Awaited, AwaitedOwn]
};
const PLACES: [Option<usize>; COLUMNS] = Measure::places_among(&OF_STEPS);

/// Indexed by stored [`Measure`].
#[derive(Clone, Default)]
pub struct RareValues {
    of_steps: [u64; OF_STEPS.len()],
    pub durations: Histogram,
    others: Option<Box<Values>>,
}

impl RareValues {
    /// Adds a finished call to the histogram for percentiles.
    #[inline(always)]
    pub fn rank(&mut self, wall: u64) {
        if wall < LEAST_LONG_NS { self.durations.short += 1 } else { self.durations.note(wall) }
    }

    #[inline]
    pub fn values(&self) -> Values {
        let mut values = self.others.as_deref().copied().unwrap_or_default();
        for (measure, value) in OF_STEPS.into_iter().zip(self.of_steps) {
            values[measure] = value;
        }
        values
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.of_steps == [0; _]
            && self.durations.is_empty()
            && self.others.as_ref().is_none_or(|it| it.is_zero())
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        let [longest, sums @ ..] = &mut self.of_steps;
        let [other_longest, more @ ..] = other.of_steps;
        *longest = other_longest.max(*longest);
        for (sum, more) in sums.iter_mut().zip(more) {
            *sum = sum.saturating_add(more);
        }
        self.durations.add(&other.durations);
        other.others.as_ref().map_or(Ok(()), |it| self.others.get_or_insert_default().add(it))
    }
}

impl Index<Measure> for RareValues {
    type Output = u64;
    #[inline(always)]
    fn index(&self, measure: Measure) -> &u64 {
        match PLACES[measure.column()] {
            Some(at) => &self.of_steps[at],
            None => self.others.as_ref().map_or(&0, |others| &others[measure]),
        }
    }
}

impl IndexMut<Measure> for RareValues {
    #[inline(always)]
    fn index_mut(&mut self, measure: Measure) -> &mut u64 {
        match PLACES[measure.column()] {
            Some(at) => &mut self.of_steps[at],
            None => &mut self.others.get_or_insert_default()[measure],
        }
    }
}
