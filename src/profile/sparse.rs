//! Figures that take little room while they have only what every call has.

use std::ops::Index;

use super::Figures;
use super::measure::{COLUMNS, Measure};
use crate::error::Result;

/// The first columns are the count and the times on both clocks.
const COMMON: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SparseFigures {
    common: [u64; COMMON],
    /// `None` if all are zero.
    rare: Option<Box<[u64; COLUMNS - COMMON]>>,
}

impl SparseFigures {
    #[inline]
    pub fn dense(&self) -> Figures {
        let mut figures = Figures::default();
        figures.0[..COMMON].copy_from_slice(&self.common);
        self.rare.iter().for_each(|rare| figures.0[COMMON..].copy_from_slice(&**rare));
        figures
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.common == [0; COMMON] && self.rare.is_none()
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        let mut sum = self.dense();
        sum.add(&other.dense()).map(|()| *self = sum.into())
    }
}

impl From<Figures> for SparseFigures {
    #[inline]
    fn from(figures: Figures) -> Self {
        let has_rare = figures.0[COMMON..].iter().any(|&figure| figure != 0);
        Self {
            common: std::array::from_fn(|at| figures.0[at]),
            rare: has_rare.then(|| Box::new(std::array::from_fn(|at| figures.0[COMMON + at]))),
        }
    }
}

impl Index<Measure> for SparseFigures {
    type Output = u64;
    #[inline(always)]
    fn index(&self, measure: Measure) -> &u64 {
        match measure.column().checked_sub(COMMON) {
            None => &self.common[measure.column()],
            Some(at) => self.rare.as_ref().map_or(&0, |rare| &rare[at]),
        }
    }
}
