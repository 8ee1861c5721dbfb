//! A compact form of [`Values`] for the usual record: only the common measures, each within 32 or 16 bits.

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

/// The values of [`USUAL`]. The last two are narrower, which leaves room for the tag of [`Form`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Usual([u32; WIDE], [u16; 2]);

const WIDE: usize = USUAL.len() - 2;

impl Usual {
    #[inline(always)]
    fn get(&self, at: usize) -> u64 {
        if at < WIDE { self.0[at].into() } else { self.1[at - WIDE].into() }
    }

    /// Returns whether the value fits.
    #[inline(always)]
    fn set(&mut self, at: usize, value: u64) -> bool {
        if at < WIDE {
            self.0[at] = value as u32
        } else {
            self.1[at - WIDE] = value as u16
        }
        self.get(at) == value
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SparseValues(Form);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Small(Usual),
    /// Used only when the values do not fit `Small`, so that equal values have equal forms.
    Large(Box<Values>),
}

impl SparseValues {
    /// The given values, and zero for every other measure.
    #[inline(always)]
    pub fn of<const N: usize>(some: [(Measure, u64); N]) -> Self {
        let mut usual = Usual::default();
        for (measure, value) in some {
            if !PLACES[measure.column()].is_some_and(|at| usual.set(at, value)) {
                return Values::of(some).into();
            }
        }
        Self(Form::Small(usual))
    }

    #[inline(always)]
    pub fn dense(&self) -> Values {
        match &self.0 {
            Form::Small(usual) => Values(PLACES.map(|at| at.map_or(0, |at| usual.get(at)))),
            Form::Large(values) => **values,
        }
    }

    #[inline(always)]
    pub fn get(&self, measure: Measure) -> u64 {
        match &self.0 {
            Form::Small(usual) => PLACES[measure.column()].map_or(0, |at| usual.get(at)),
            Form::Large(values) => values[measure],
        }
    }

    /// Calls `visit` for every value that is not zero, and for some that are.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(Measure, u64)) {
        match &self.0 {
            Form::Small(usual) => (0..USUAL.len()).for_each(|at| visit(USUAL[at], usual.get(at))),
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
                    usual.set(at, value);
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
        matches!(self.0, Form::Small(usual) if usual == Usual::default())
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
        Self(Form::Small(Usual::default()))
    }
}

impl From<Values> for SparseValues {
    fn from(values: Values) -> Self {
        let (mut usual, mut fits) = (Usual::default(), true);
        for (value, place) in values.0.into_iter().zip(PLACES) {
            fits &= place.map_or(value == 0, |at| usual.set(at, value));
        }
        Self(if fits { Form::Small(usual) } else { Form::Large(values.into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_of_any_size_comes_back() {
        for measure in STORED.map(|it| it.measure) {
            for value in [0, 1, u16::MAX.into(), 1 << 16, u32::MAX.into(), 1 << 32, u64::MAX] {
                let sparse = SparseValues::from(Values::of([(measure, value)]));
                assert_eq!(sparse, SparseValues::of([(measure, value)]));
                assert_eq!(sparse.dense(), Values::of([(measure, value)]));
                assert_eq!((sparse.get(measure), sparse.is_zero()), (value, value == 0));
            }
        }
    }
}
