//! The profiler's overhead, and times with it subtracted.

use std::sync::Arc;

use crate::{Measure, Partition, Profile, Record, Values};

/// No call is free: even an empty one keeps `1 / LEAST_PART` of its measured CPU time.
const LEAST_PART: u64 = 8;

/// The own and the total overhead estimate, capped by the CPU time that they can have been part of.
/// `from_callees` is how much has already been cut from the callees' estimates.
#[inline(always)]
fn possible_overhead(get: impl Fn(Measure) -> u64, from_callees: u64) -> (u64, u64) {
    use Measure::*;
    let least = get(CpuOwn).div_ceil(LEAST_PART).max(get(GcOwn));
    let own = get(OverheadOwn).min(get(CpuOwn).saturating_sub(least));
    let most = get(CpuTotal).saturating_sub((get(CpuOwn) - own).max(get(GcTotal)));
    (own, get(OverheadTotal).saturating_sub(from_callees + get(OverheadOwn) - own).min(most))
}

impl Values {
    fn fit_overhead(&mut self, from_callees: u64) {
        (self[Measure::OverheadOwn], self[Measure::OverheadTotal]) =
            possible_overhead(|it| self[it], from_callees);
    }

    fn less_overhead(mut self) -> Self {
        use Measure::*;
        self.fit_overhead(0);
        let [own, total] = [OverheadOwn, OverheadTotal].map(|it| self[it]);
        for (time, part) in [(WallOwn, own), (CpuOwn, own), (OnStack, total), (CpuTotal, total)] {
            self[time] = self[time].saturating_sub(part);
        }
        self
    }
}

impl Partition {
    /// Caps the recorder's overhead estimates. What is cut from a call is cut from its callers too.
    pub fn fit_overhead(&mut self) {
        let fit = |Record { values, .. }: &mut Record, from_callees| {
            let (own, total) = possible_overhead(
                #[inline(always)]
                |it| values.get(it),
                from_callees,
            );
            let cut = from_callees + values.get(Measure::OverheadOwn) - own;
            values.lower(Measure::OverheadOwn, own);
            values.lower(Measure::OverheadTotal, total);
            cut
        };
        // What has been cut from each path's callees. The last entry is for the partition itself.
        let mut cuts = vec![0; self.paths.len() + 1];
        let last = self.paths.len();
        for (at, path) in self.paths.iter_mut().enumerate().rev() {
            cuts[last.min(path.link as usize)] += fit(path, cuts[at]);
        }
        for edge in &mut self.edges {
            fit(edge, 0);
        }
        for line in &mut self.lines {
            line.values.fit_overhead(0);
        }
        self.values.fit_overhead(cuts[last]);
    }
}

impl Profile {
    /// The profile with overhead subtracted, for reports. Unchanged if `is_raw` or a session has no estimate.
    pub fn for_reading(self: &Arc<Self>, is_raw: bool) -> Arc<Self> {
        if is_raw || self.is_less_overhead || !self.has(Measure::OverheadOwn) {
            return self.clone();
        }
        let mut changed = Self { is_less_overhead: true, ..Self::clone(self) };
        for (_, partition) in &mut changed.partitions {
            partition.values = partition.values.less_overhead();
            for record in partition.paths.iter_mut().chain(&mut partition.edges) {
                record.values = record.values.dense().less_overhead().into();
            }
            for line in &mut partition.lines {
                line.values = line.values.less_overhead();
            }
        }
        changed.into()
    }

    /// The overhead subtracted from the threads' times, if any.
    pub fn overhead_taken_off(&self) -> Option<u128> {
        let each =
            self.partitions.iter().map(|(_, it)| u128::from(it.values[Measure::OverheadTotal]));
        Some(each.sum()).filter(|&sum| self.is_less_overhead && sum > 0)
    }
}

/// [`Profile::for_reading`] for a diff: overhead is subtracted from both profiles or from neither.
pub fn pair_for_reading(pair: [&Arc<Profile>; 2], is_raw: bool) -> [Arc<Profile>; 2] {
    let is_raw = is_raw || !pair.iter().all(|it| it.has(Measure::OverheadOwn));
    pair.map(|it| it.for_reading(is_raw))
}
