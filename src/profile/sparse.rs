//! Figures that take little room while they have only what every call has.

use std::ops::Index;

use super::Figures;
use super::measure::{COLUMNS, Measure};
use crate::error::Result;

const COMMON: [Measure; 8] = {
    use Measure::*;
    [Calls, OnStack, CpuTotal, WallOwn, CpuOwn, MaxCall, OverheadTotal, OverheadOwn]
};

/// By column, its place among the common ones.
const PLACES: [Option<usize>; COLUMNS] = {
    let (mut places, mut at) = ([None; COLUMNS], 0);
    while at < COMMON.len() {
        places[COMMON[at].column()] = Some(at);
        at += 1;
    }
    places
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SparseFigures {
    common: [u64; COMMON.len()],
    /// `None` if all are zero. The common ones always are.
    rare: Option<Box<Figures>>,
}

impl SparseFigures {
    #[inline]
    pub fn dense(&self) -> Figures {
        let mut figures = self.rare.as_deref().copied().unwrap_or_default();
        COMMON.iter().zip(self.common).for_each(|(&measure, figure)| figures[measure] = figure);
        figures
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.common == [0; _] && self.rare.is_none()
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        let mut sum = self.dense();
        sum.add(&other.dense()).map(|()| *self = sum.into())
    }
}

impl From<Figures> for SparseFigures {
    #[inline]
    fn from(mut figures: Figures) -> Self {
        let common = COMMON.map(|measure| std::mem::take(&mut figures[measure]));
        Self { common, rare: (!figures.is_zero()).then(|| Box::new(figures)) }
    }
}

impl Index<Measure> for SparseFigures {
    type Output = u64;
    #[inline(always)]
    fn index(&self, measure: Measure) -> &u64 {
        match PLACES[measure.column()] {
            Some(at) => &self.common[at],
            None => self.rare.as_ref().map_or(&0, |rare| &rare[measure]),
        }
    }
}
