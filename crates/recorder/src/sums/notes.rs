//! What only some strands have.

use rustc_hash::FxHashMap;
use yrs_model::{Histogram, Latency, Slowest, StallKey, Stalls};

use crate::work::BranchId;

#[derive(Default)]
pub struct Notes {
    pub block_durations: Histogram,
    pub slowest: Slowest,
    pub latency: FxHashMap<BranchId, Latency>,
    pub stalls: FxHashMap<StallKey, Stalls>,
}

impl Notes {
    pub fn add(&mut self, other: &Self) {
        self.block_durations.add(&other.block_durations);
        self.slowest.add(other.slowest.iter().cloned());
        other
            .latency
            .iter()
            .for_each(|(&branch, it)| self.latency.entry(branch).or_default().add(*it));
        other.stalls.iter().for_each(|(&key, it)| self.stalls.entry(key).or_default().add(it));
    }
}
