//! One thread's clocks.

use super::estimate::{CpuEstimate, Wait};
use super::{CpuClock, Stamp, WallClock};

/// Where the time comes from. Tests have their own.
pub trait Clocks {
    fn wall(&self) -> u64;
    /// Costly. `None` once the thread is gone.
    fn cpu(&self) -> Option<u64>;
}

pub struct SystemClocks {
    wall: WallClock,
    cpu: CpuClock,
}

impl SystemClocks {
    pub fn for_this_thread() -> Self {
        Self { wall: WallClock::get(), cpu: CpuClock::for_this_thread() }
    }
}

impl Clocks for SystemClocks {
    #[inline(always)]
    fn wall(&self) -> u64 {
        self.wall.now()
    }

    fn cpu(&self) -> Option<u64> {
        self.cpu.now()
    }
}

/// Any thread may read it. Neither clock goes backwards, and CPU time never advances by more than
/// wall time.
pub struct ThreadClock<C> {
    clocks: C,
    estimate: CpuEstimate,
}

impl<C: Clocks> ThreadClock<C> {
    pub fn new(clocks: C) -> Self {
        let start = Stamp { cpu: clocks.cpu().unwrap_or(0), wall: clocks.wall() };
        Self { clocks, estimate: CpuEstimate::new(start) }
    }

    /// `on_wait` hears if the thread has been off the CPU since the previous reading.
    #[inline(always)]
    pub fn now(&mut self, on_wait: impl FnOnce(Wait)) -> Stamp {
        let wall = self.clocks.wall();
        if !self.estimate.try_short_gap(wall) {
            self.catch_up(wall, on_wait);
        }
        self.estimate.last()
    }

    #[cold]
    #[inline(never)]
    fn catch_up(&mut self, wall: u64, on_wait: impl FnOnce(Wait)) {
        // Wall time is read again after the system call, which charges the call's cost to the
        // long gap that caused it instead of to whatever tiny function comes next.
        let kernel = || Some(Stamp { cpu: self.clocks.cpu()?, wall: self.clocks.wall() });
        self.estimate.advance(wall, kernel).map(on_wait);
    }

    /// The most recent reading.
    #[inline(always)]
    pub fn last(&self) -> Stamp {
        self.estimate.last()
    }
}
