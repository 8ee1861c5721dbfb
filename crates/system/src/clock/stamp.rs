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

    /// The wrapping negative: adding it subtracts this duration.
    #[inline(always)]
    pub fn negated(self) -> Self {
        let [wall, cpu, overhead] = [self.wall, self.cpu, self.overhead].map(u64::wrapping_neg);
        Self { wall, cpu, overhead }
    }

    #[inline(always)]
    pub fn packed(self) -> PackedStamp {
        PackedStamp::new(self.wall, self.overhead)
    }
}

/// It wraps round, for the sake of [`Stamp::negated`].
impl Add for Stamp {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            wall: self.wall.wrapping_add(other.wall),
            cpu: self.cpu.wrapping_add(other.cpu),
            overhead: self.overhead.wrapping_add(other.overhead),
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

/// Wall time and overhead in one word, so that one instruction adds or subtracts both. A moment wraps round,
/// so only the difference between two that are under four seconds apart means anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PackedStamp(u64);

impl PackedStamp {
    /// Two durations that are each below this can be added.
    pub const LIMIT: u64 = 1 << 31;

    #[inline(always)]
    pub fn new(wall: u64, overhead: u64) -> Self {
        Self(wall.wrapping_add(overhead << 32))
    }

    #[inline(always)]
    pub fn wall(self) -> u64 {
        self.0 & u64::from(u32::MAX)
    }

    #[inline(always)]
    pub fn overhead(self) -> u64 {
        self.0 >> 32
    }

    /// Whether any of these durations has reached [`Self::LIMIT`].
    #[inline(always)]
    pub fn is_any_full([a, b]: [Self; 2]) -> bool {
        (a.0 | b.0) & Self::new(Self::LIMIT, Self::LIMIT).0 != 0
    }

    /// For a duration that was all spent on the CPU.
    #[inline(always)]
    pub fn unpacked(self) -> Stamp {
        Stamp { wall: self.wall(), cpu: self.wall(), overhead: self.overhead() }
    }
}

impl Add for PackedStamp {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl Sub for PackedStamp {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}
