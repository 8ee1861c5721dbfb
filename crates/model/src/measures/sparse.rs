//! A compact form of [`Values`] for the usual record: only the common measures, each within 32 bits.

use crate::{COLUMNS, Measure, Result, STORED, Values};

const USUAL: [Measure; 10] = {
    use Measure::*;
    [
        Calls,
        OnStack,
        CpuTotal,
        WallOwn,
        CpuOwn,
        MaxCall,
        OverheadTotal,
        OverheadOwn,
        Resumes,
        Ranked,
    ]
};

/// For each column, the position of its measure in [`USUAL`].
const PLACES: [Option<usize>; COLUMNS] = Measure::places_among(&USUAL);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SparseValues(Form);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Small([u32; USUAL.len()]),
    /// Used only when the values do not fit `Small`, so that equal values have equal forms.
    Large(Box<Values>),
}

impl SparseValues {
    /// The given values, and zero for every other measure.
    #[inline(always)]
    pub fn of<const N: usize>(some: [(Measure, u64); N]) -> Self {
        let mut usual = [0; _];
        for (measure, value) in some {
            match (PLACES[measure.column()], value.try_into()) {
                (Some(at), Ok(value)) => usual[at] = value,
                _ => return Values::of(some).into(),
            }
        }
        Self(Form::Small(usual))
    }

    #[inline(always)]
    pub fn dense(&self) -> Values {
        match &self.0 {
            Form::Small(usual) => Values(PLACES.map(|at| at.map_or(0, |at| usual[at].into()))),
            Form::Large(values) => **values,
        }
    }

    #[inline(always)]
    pub fn get(&self, measure: Measure) -> u64 {
        match &self.0 {
            Form::Small(usual) => PLACES[measure.column()].map_or(0, |at| usual[at].into()),
            Form::Large(values) => values[measure],
        }
    }

    /// Calls `visit` for every value that is not zero, and for some that are.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(Measure, u64)) {
        match &self.0 {
            Form::Small(usual) => {
                (0..USUAL.len()).for_each(|at| visit(USUAL[at], usual[at].into()))
            }
            Form::Large(values) => {
                (0..COLUMNS).for_each(|at| visit(STORED[at].measure, values.0[at]))
            }
        }
    }

    /// Sets a measure to `value`, which must not exceed its present value.
    #[inline(always)]
    pub fn lower(&mut self, measure: Measure, value: u64) {
        match &mut self.0 {
            Form::Small(usual) => {
                if let Some(at) = PLACES[measure.column()] {
                    usual[at] = value as u32;
                }
            }
            Form::Large(values) => {
                values[measure] = value;
                *self = (**values).into();
            }
        }
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        matches!(self.0, Form::Small(usual) if usual == [0; _])
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        let mut sum = self.dense();
        sum.add(&other.dense())?;
        *self = sum.into();
        Ok(())
    }
}

impl Default for SparseValues {
    fn default() -> Self {
        Self(Form::Small([0; _]))
    }
}

impl From<Values> for SparseValues {
    fn from(values: Values) -> Self {
        let (mut usual, mut excess) = ([0; _], 0);
        for (value, place) in values.0.into_iter().zip(PLACES) {
            if let Some(at) = place {
                usual[at] = value as u32;
            }
            excess |= if place.is_some() { value >> u32::BITS } else { value };
        }
        Self(if excess == 0 { Form::Small(usual) } else { Form::Large(values.into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_of_any_size_comes_back() {
        for measure in STORED.map(|it| it.measure) {
            for value in [0, 1, u32::MAX.into(), 1 << 32, u64::MAX] {
                let sparse = SparseValues::from(Values::of([(measure, value)]));
                assert_eq!(sparse, SparseValues::of([(measure, value)]));
                assert_eq!(sparse.dense(), Values::of([(measure, value)]));
                assert_eq!((sparse.get(measure), sparse.is_zero()), (value, value == 0));
            }
        }
    }
}
