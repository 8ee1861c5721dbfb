//! The measures that every call adds to, kept as densely as they can be.

use yrs_model::{Measure, SparseValues};
use yrs_system::clock::Stamp;

use super::rare::RareValues;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CommonValues {
    pub calls: u64,
    pub max_call: u64,
    pub total: Stamp,
    pub own: Stamp,
}

impl CommonValues {
    /// CPU time is part of wall time, so need not be looked at.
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

    /// These, with all other measures from `rare`.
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
        common.into_iter().for_each(|(measure, value)| values[measure] = value);
        values.into()
    }
}
