//! What only some partitions have.

use rustc_hash::FxHashMap;
use yrs_model::{Histogram, Latency, Slowest, StallKey, Stalls};

use crate::work::LogicalPathId;

#[derive(Default)]
pub struct RareSums {
    pub block_durations: Histogram,
    pub slowest: Slowest,
    pub latency: FxHashMap<LogicalPathId, Latency>,
    pub stalls: FxHashMap<StallKey, Stalls>,
}

impl RareSums {
    pub fn add(&mut self, other: &Self) {
        self.block_durations.add(&other.block_durations);
        self.slowest.add(other.slowest.iter().cloned());
        other
            .latency
            .iter()
            .for_each(|(&logical, it)| self.latency.entry(logical).or_default().add(*it));
        other.stalls.iter().for_each(|(&key, it)| self.stalls.entry(key).or_default().add(it));
    }
}
