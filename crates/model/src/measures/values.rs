//! One value for each stored measure, and their addition.

use std::ops::{Index, IndexMut};

use crate::{COLUMNS, Combine, Error, Measure, Result, STORED};

/// Indexed by stored [`Measure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Values<Number = u64>(pub [Number; COLUMNS]);

impl<Number: Copy + Default + PartialEq> Values<Number> {
    /// The given values, and zero for every other measure.
    #[inline]
    pub fn of(some: impl IntoIterator<Item = (Measure, Number)>) -> Self {
        let mut values = Self::default();
        for (measure, value) in some {
            values[measure] = value;
        }
        values
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// Only the own times, which a node's parent takes over when the node is left out of a tree.
    pub fn own_times(&self) -> Self {
        let own = STORED.iter().filter(|it| it.combine == Combine::Sum && !it.measure.is_count());
        Self::of(own.map(|column| (column.measure, self[column.measure])))
    }
}

impl Values {
    #[inline]
    pub fn add(&mut self, other: &Self) -> Result<()> {
        let mut overflows = false;
        for ((sum, &amount), column) in self.0.iter_mut().zip(&other.0).zip(&STORED) {
            let carry;
            (*sum, carry) = match column.combine {
                Combine::Max => (amount.max(*sum), false),
                _ => sum.overflowing_add(amount),
            };
            overflows |= carry;
        }
        match overflows {
            true => Err(Error::Format("a count or a time overflows 64 bits when added up".into())),
            false => Ok(()),
        }
    }
}

impl<Number: Copy + Default> Default for Values<Number> {
    #[inline]
    fn default() -> Self {
        Self([Number::default(); COLUMNS])
    }
}

impl<Number> Index<Measure> for Values<Number> {
    type Output = Number;
    #[inline(always)]
    fn index(&self, measure: Measure) -> &Number {
        &self.0[measure.column()]
    }
}

impl<Number> IndexMut<Measure> for Values<Number> {
    #[inline(always)]
    fn index_mut(&mut self, measure: Measure) -> &mut Number {
        &mut self.0[measure.column()]
    }
}
