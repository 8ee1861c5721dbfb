//! Time on both clocks.

use std::ops::{Add, AddAssign, Sub};

/// A moment or a duration on both clocks, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub wall: u64,
    pub cpu: u64,
    /// The estimate of the profiler's own part of the CPU time.
    pub overhead: u64,
}

impl Stamp {
    pub const fn new(wall: u64, cpu: u64) -> Self {
        Self { wall, cpu, overhead: 0 }
    }
}

impl Add for Stamp {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            wall: self.wall + other.wall,
            cpu: self.cpu + other.cpu,
            overhead: self.overhead + other.overhead,
        }
    }
}

impl AddAssign for Stamp {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Stamp {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self {
            wall: self.wall - other.wall,
            cpu: self.cpu - other.cpu,
            overhead: self.overhead - other.overhead,
        }
    }
}
