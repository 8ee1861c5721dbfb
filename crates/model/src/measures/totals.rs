//! Sums of records, and how each measure is computed from a sum.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{
    Cause, Combine, Level, Measure, MeasureSet, Origin, Partial, Percentiles, STORED, SparseValues,
    Values,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    #[default]
    Cpu,
    Wall,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
        }
    }
}

/// Indexed by stored [`Measure`]. 128 bits, so that no number of 64-bit records can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub values: Values<u128>,
    pub outermost_calls: u128,
    /// The measures that some of the summed data does not have.
    pub absent: MeasureSet,
    pub partial: Partial,
    /// Whether the profiler's overhead has been subtracted from the times.
    pub is_less_overhead: bool,
    /// Of a tag's blocks or a function's calls. Percentiles cannot be added, so they are set last.
    pub percentiles: Percentiles,
    /// On a tag's row, `tmax` and `await_ttot` describe blocks and not calls.
    pub is_tag: bool,
}

impl Totals {
    pub fn lacking(absent: MeasureSet) -> Self {
        Self { absent, ..Self::default() }
    }

    #[inline]
    pub fn add_record(&mut self, values: &Values, level: Level) {
        let is_outermost = level == Level::Outermost;
        self.combine(&Values(values.0.map(u128::from)), is_outermost);
        self.outermost_calls += u128::from(values[Measure::Calls] * u64::from(is_outermost));
    }

    /// [`Self::add_record`] without expanding the values first.
    #[inline(always)]
    pub fn add_sparse(&mut self, values: &SparseValues, level: Level) {
        let is_outermost = level == Level::Outermost;
        values.for_each(
            #[inline(always)]
            |measure, value| {
                let combine = STORED[measure.column()].combine;
                combine_into(&mut self[measure], value.into(), combine, is_outermost);
            },
        );
        self.outermost_calls += u128::from(values.get(Measure::Calls) * u64::from(is_outermost));
    }

    pub fn add(&mut self, other: &Self) {
        self.percentiles = if self.values.is_zero() { other.percentiles } else { [None; 3] };
        self.is_tag |= other.is_tag;
        self.is_less_overhead |= other.is_less_overhead;
        self.combine(&other.values, true);
        self.outermost_calls += other.outermost_calls;
        self.absent.add(other.absent);
        self.partial = self.partial.max(other.partial);
    }

    #[inline]
    fn combine(&mut self, other: &Values<u128>, is_outermost: bool) {
        for ((sum, &amount), column) in self.values.0.iter_mut().zip(&other.0).zip(&STORED) {
            combine_into(sum, amount, column.combine, is_outermost);
        }
    }

    /// A count or nanoseconds; `None` if any of the data lacks the measure.
    pub fn get(&self, measure: Measure, clock: Clock) -> Option<u128> {
        let get = |measure| self.get(measure, clock);
        if Cause::ALL.iter().any(|cause| cause.own() == measure) {
            return self.part_of(get(Measure::WaitOwn)?, Cause::own, measure);
        }
        if Cause::ALL.iter().any(|cause| cause.total() == measure) {
            return self.part_of(get(Measure::WaitTotal)?, Cause::total, measure);
        }
        match (measure.origin(), measure) {
            (_, Measure::MaxCall) if self.is_tag => self.stored(Measure::MaxBlock),
            (_, Measure::Awaited) if self.is_tag => {
                // For a tag, the stored value is the time that its blocks spent in other tags.
                let elapsed = get(Measure::Elapsed).map(|_| self.recorded_elapsed())?;
                Some(elapsed.saturating_sub(get(Measure::OnStack)? + self[measure]))
            }
            (_, Measure::Recorded) => get(Measure::Blocks).map(|_| self.recorded_blocks()),
            (_, Measure::P50 | Measure::P90 | Measure::P99) => get(Measure::Ranked)
                .and(self.percentiles[measure as usize - Measure::P50 as usize].map(u128::from)),
            // A call may have begun in an earlier window, or have run under other tags too.
            (_, Measure::MaxCall) => {
                let taken_off = self[Measure::OverheadTotal] * u128::from(self.is_less_overhead);
                Some(self.stored(measure)?.min(get(Measure::WallTotal)? + taken_off))
            }
            (Origin::Stored { .. }, _) => self.stored(measure),
            (Origin::Difference(whole, part), _) => Some(get(whole)?.saturating_sub(get(part)?)),
            (Origin::ByClock { cpu, wall }, _) => get(if clock == Clock::Cpu { cpu } else { wall }),
            // Data that has no total time has not told recursive calls apart.
            (_, Measure::OutermostCalls) => get(Measure::Calls)
                .and(get(Measure::OnStack).or(get(Measure::CpuTotal)))
                .and(Some(self.outermost_calls)),
            // Other profilers' wall time already includes any awaiting that they counted.
            (_, Measure::WallTotal) => Some(get(Measure::OnStack)? + self[Measure::Awaited]),
            (_, Measure::Average) => Some(get(Measure::Total)? / get(Measure::Calls)?.max(1)),
            (Origin::Special, _) => None,
        }
    }

    /// How many of a tag's blocks its calls, paths, breakdown and operations are of.
    pub fn recorded_blocks(&self) -> u128 {
        self[Measure::Blocks].saturating_sub(self[Measure::Unrecorded])
    }

    pub fn recorded_elapsed(&self) -> u128 {
        self[Measure::Elapsed].saturating_sub(self[Measure::UnrecordedTime])
    }

    /// Whether `measure` can be computed for a row that lacks only the `absent` measures.
    pub fn can_have(absent: MeasureSet, measure: Measure, clock: Clock) -> bool {
        let measure = if measure.is_percentile() { Measure::Ranked } else { measure };
        Self::lacking(absent).get(measure, clock).is_some()
    }

    fn stored(&self, measure: Measure) -> Option<u128> {
        let least = match STORED[measure.column()].combine {
            // A total is at least the own time, even if the outer calls are gone, as after `pop_tag`.
            Combine::Inclusive(Some(own)) => self[own],
            _ => 0,
        };
        (!self.absent.has(measure)).then(|| self[measure].max(least))
    }

    /// One cause's part of `wait`. Preemption gets the remainder, so that the parts add up.
    fn part_of(&self, mut wait: u128, of: fn(Cause) -> Measure, measure: Measure) -> Option<u128> {
        for cause in Cause::ALL.into_iter().filter(|&cause| cause != Cause::Preempted) {
            let part = self.stored(of(cause))?.min(wait);
            if of(cause) == measure {
                return Some(part);
            }
            wait -= part;
        }
        Some(wait)
    }

    /// A time in seconds, unrounded.
    pub fn seconds(&self, measure: Measure, clock: Clock) -> Option<f64> {
        if measure == Measure::Average {
            let calls = self.get(Measure::Calls, clock)?.max(1);
            return Some(self.seconds(Measure::Total, clock)? / calls as f64);
        }
        self.get(measure, clock).map(seconds)
    }
}

impl Index<Measure> for Totals {
    type Output = u128;
    #[inline(always)]
    fn index(&self, measure: Measure) -> &u128 {
        &self.values[measure]
    }
}

impl IndexMut<Measure> for Totals {
    #[inline(always)]
    fn index_mut(&mut self, measure: Measure) -> &mut u128 {
        &mut self.values[measure]
    }
}

#[inline(always)]
fn combine_into(sum: &mut u128, amount: u128, combine: Combine, is_outermost: bool) {
    match combine {
        Combine::Max => *sum = amount.max(*sum),
        Combine::Inclusive(_) if !is_outermost => {}
        _ => *sum += amount,
    }
}

pub fn seconds(nanoseconds: u128) -> f64 {
    nanoseconds as f64 / 1e9
}
