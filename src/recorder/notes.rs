//! What only some strands have.

use crate::profile::{Histogram, Slowest};

#[derive(Default)]
pub struct Notes {
    pub block_durations: Histogram,
    pub slowest: Slowest,
}

impl Notes {
    pub fn add(&mut self, other: &Self) {
        self.block_durations.add(&other.block_durations);
        self.slowest.add(other.slowest.iter().cloned());
    }
}
