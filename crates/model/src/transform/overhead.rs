//! The profiler's own cost, and times with it taken off.

use std::sync::Arc;

use crate::{Figures, Measure, Profile, Record, Strand};

/// No call is free: an empty one takes about one part in so many of what is measured for it.
const LEAST_PART: u64 = 8;

/// The own and the total estimate, cut down to the CPU time that they can have been part of.
/// `from_callees` has been cut from those already.
#[inline(always)]
fn possible_overhead(get: impl Fn(Measure) -> u64, from_callees: u64) -> (u64, u64) {
    use Measure::*;
    let least = get(CpuOwn).div_ceil(LEAST_PART).max(get(GcOwn));
    let own = get(OverheadOwn).min(get(CpuOwn).saturating_sub(least));
    let most = get(CpuTotal).saturating_sub((get(CpuOwn) - own).max(get(GcTotal)));
    (own, get(OverheadTotal).saturating_sub(from_callees + get(OverheadOwn) - own).min(most))
}

impl Figures {
    fn fit_overhead(&mut self, from_callees: u64) {
        (self[Measure::OverheadOwn], self[Measure::OverheadTotal]) =
            possible_overhead(|it| self[it], from_callees);
    }

    fn less_overhead(self) -> Self {
        use Measure::*;
        let mut figures = self;
        figures.fit_overhead(0);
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
        let fit = |Record { figures, .. }: &mut Record, from_callees| {
            let (own, total) = possible_overhead(
                #[inline(always)]
                |it| figures.get(it),
                from_callees,
            );
            let cut = from_callees + figures.get(Measure::OverheadOwn) - own;
            figures.lower(Measure::OverheadOwn, own);
            figures.lower(Measure::OverheadTotal, total);
            cut
        };
        // By path, and last for the strand itself.
        let mut cuts = vec![0; self.paths.len() + 1];
        let last = self.paths.len();
        for (at, path) in self.paths.iter_mut().enumerate().rev() {
            cuts[last.min(path.link as usize)] += fit(path, cuts[at]);
        }
        self.edges.iter_mut().for_each(|edge| _ = fit(edge, 0));
        self.lines.iter_mut().for_each(|line| line.figures.fit_overhead(0));
        self.figures.fit_overhead(cuts[last]);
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
