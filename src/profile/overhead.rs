//! The profiler's own cost, and times with it taken off.

use std::sync::Arc;

use super::{Figures, Measure, Profile, Record, Strand};

/// No call is free: an empty one takes about one part in so many of what is measured for it.
const LEAST_PART: u64 = 8;

impl Figures {
    /// Cuts the estimates down to the CPU time that they can have been part of.
    #[inline(always)]
    fn with_possible_overhead(mut self) -> Self {
        use Measure::*;
        let least = self[CpuOwn].div_ceil(LEAST_PART).max(self[GcOwn]);
        let own = self[OverheadOwn].min(self[CpuOwn].saturating_sub(least));
        let left = (self[CpuOwn] - own).max(self[GcTotal]);
        let most = self[CpuTotal].saturating_sub(left);
        (self[OverheadOwn], self[OverheadTotal]) = (own, self[OverheadTotal].min(most));
        self
    }

    fn less_overhead(self) -> Self {
        use Measure::*;
        let mut figures = self.with_possible_overhead();
        let [own, total] = [OverheadOwn, OverheadTotal].map(|it| figures[it]);
        for (time, part) in [(WallOwn, own), (CpuOwn, own), (OnStack, total), (CpuTotal, total)] {
            figures[time] = figures[time].saturating_sub(part);
        }
        figures
    }
}

impl Strand {
    /// Cuts down a recorder's estimates. What is cut from a call is cut from its callers too.
    pub fn fit_overhead(&mut self) {
        let fit = |figures: &mut Figures, from_callees: u64| {
            let own = figures[Measure::OverheadOwn];
            let cut = from_callees + own - figures.with_possible_overhead()[Measure::OverheadOwn];
            figures[Measure::OverheadTotal] = figures[Measure::OverheadTotal].saturating_sub(cut);
            *figures = figures.with_possible_overhead();
            cut
        };
        let fit_record = |record: &mut Record, from_callees| {
            let mut figures = record.figures.dense();
            let cut = fit(&mut figures, from_callees);
            record.figures = figures.into();
            cut
        };
        // By path, and last for the strand itself.
        let mut cuts = vec![0; self.paths.len() + 1];
        let last = self.paths.len();
        for (at, path) in self.paths.iter_mut().enumerate().rev() {
            cuts[last.min(path.link as usize)] += fit_record(path, cuts[at]);
        }
        self.edges.iter_mut().for_each(|edge| _ = fit_record(edge, 0));
        self.lines.iter_mut().for_each(|line| _ = fit(&mut line.figures, 0));
        fit(&mut self.figures, cuts[last]);
    }
}

impl Profile {
    /// For people to read: as it is with `is_raw`, or if any session has no estimate.
    pub fn for_reading(self: &Arc<Self>, is_raw: bool) -> Arc<Self> {
        if is_raw || self.is_less_overhead || !self.has(Measure::OverheadOwn) {
            return self.clone();
        }
        let mut changed = Self { is_less_overhead: true, ..Self::clone(self) };
        for (_, strand) in &mut changed.strands {
            strand.figures = strand.figures.less_overhead();
            for record in strand.paths.iter_mut().chain(&mut strand.edges) {
                record.figures = record.figures.dense().less_overhead().into();
            }
            strand.lines.iter_mut().for_each(|line| line.figures = line.figures.less_overhead());
        }
        changed.into()
    }

    /// How much has been taken off the threads' times, if any has.
    pub fn overhead_taken_off(&self) -> Option<u128> {
        let each =
            self.strands.iter().map(|(_, it)| u128::from(it.figures[Measure::OverheadTotal]));
        Some(each.sum()).filter(|&sum| self.is_less_overhead && sum > 0)
    }
}

/// So that both have it taken off, or neither.
pub fn pair_for_reading(pair: [&Arc<Profile>; 2], is_raw: bool) -> [Arc<Profile>; 2] {
    let is_raw = is_raw || !pair.iter().all(|it| it.has(Measure::OverheadOwn));
    pair.map(|it| it.for_reading(is_raw))
}
