//! What most nodes never have.

use crate::error::Result;
use crate::profile::{Figures, Histogram};

#[derive(Clone, Default)]
pub struct Rare {
    pub figures: Figures,
    pub durations: Histogram,
}

impl Rare {
    pub fn is_zero(&self) -> bool {
        self.figures.is_zero() && self.durations.is_empty()
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.durations.add(&other.durations);
        self.figures.add(&other.figures)
    }
}
