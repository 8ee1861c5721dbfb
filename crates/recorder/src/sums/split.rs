//! Splits a period of time into each cause of waiting, and garbage collection.

use std::ops::{AddAssign, IndexMut};

use yrs_model::{Cause, Measure};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Split {
    /// By cause. Preemption is left at zero, since it is derived as the remainder.
    pub waits: [u64; Cause::ALL.len()],
    pub collecting: u64,
}

impl Split {
    pub fn of(cause: Cause, time: u64) -> Self {
        let mut split = Self::default();
        split.waits[cause as usize] = time;
        split
    }

    pub fn add_to_totals(&self, values: &mut impl IndexMut<Measure, Output = u64>) {
        self.add_to(values, Cause::total, Measure::GcTotal);
    }

    pub fn add_to_own(&self, values: &mut impl IndexMut<Measure, Output = u64>) {
        self.add_to(values, Cause::own, Measure::GcOwn);
    }

    fn add_to(
        &self,
        values: &mut impl IndexMut<Measure, Output = u64>,
        of: fn(Cause) -> Measure,
        collecting: Measure,
    ) {
        for (cause, time) in Cause::ALL.into_iter().zip(self.waits).filter(|it| it.1 > 0) {
            values[of(cause)] += time;
        }
        values[collecting] += self.collecting;
    }
}

impl AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        for (sum, time) in self.waits.iter_mut().zip(other.waits) {
            *sum += time;
        }
        self.collecting += other.collecting;
    }
}
