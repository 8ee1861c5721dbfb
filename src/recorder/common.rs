//! The measures that every call adds to, kept as densely as they can be.

use super::rare::Rare;
use crate::clock::Stamp;
use crate::profile::{Figures, Measure, SparseFigures};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Common {
    pub calls: u64,
    pub max_call: u64,
    pub total: Stamp,
    pub own: Stamp,
}

impl Common {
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
    pub fn with(&self, rare: Option<&Rare>) -> SparseFigures {
        // Apart, so that the compiler knows the zeros of the usual case.
        match rare {
            None => self.over(Figures::default()).into(),
            Some(rare) => self.over(rare.figures()).into(),
        }
    }

    #[inline(always)]
    fn over(&self, mut figures: Figures) -> Figures {
        figures[Measure::Calls] = self.calls;
        figures[Measure::MaxCall] = self.max_call;
        figures[Measure::OnStack] = self.total.wall;
        figures[Measure::CpuTotal] = self.total.cpu;
        figures[Measure::WallOwn] = self.own.wall;
        figures[Measure::CpuOwn] = self.own.cpu;
        figures[Measure::OverheadTotal] = self.total.overhead;
        figures[Measure::OverheadOwn] = self.own.overhead;
        figures
    }
}
