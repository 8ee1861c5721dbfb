//! What most nodes never have.

use crate::error::Result;
use crate::profile::histogram::LEAST_LONG_NS;
use crate::profile::{Figures, Histogram};

#[derive(Clone, Default)]
pub struct Rare {
    pub figures: Figures,
    pub durations: Histogram,
}

impl Rare {
    /// A ranked call has ended.
    #[inline(always)]
    pub fn rank(&mut self, wall: u64) {
        if wall < LEAST_LONG_NS { self.durations.short += 1 } else { self.durations.note(wall) }
    }

    pub fn is_zero(&self) -> bool {
        self.figures.is_zero() && self.durations.is_empty()
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.durations.add(&other.durations);
        self.figures.add(&other.figures)
    }
}
