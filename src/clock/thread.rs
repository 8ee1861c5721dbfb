//! One thread's clocks.

use super::estimate::CpuEstimate;
use super::{CpuClock, Stamp, WallClock};

/// One thread's clocks. Any thread may read them. Neither goes backwards, and CPU time never
/// advances by more than wall time.
pub struct ThreadClock {
    wall: WallClock,
    estimate: CpuEstimate,
    cpu: CpuClock,
}

impl ThreadClock {
    pub fn for_this_thread() -> Self {
        let (wall, cpu) = (WallClock::get(), CpuClock::for_this_thread());
        let estimate = CpuEstimate::new(Stamp { cpu: cpu.now().unwrap_or(0), wall: wall.now() });
        Self { wall, estimate, cpu }
    }

    #[inline(always)]
    pub fn now(&mut self) -> Stamp {
        let wall = self.wall.now();
        if !self.estimate.try_short_gap(wall) {
            self.catch_up(wall);
        }
        self.estimate.last()
    }

    #[cold]
    fn catch_up(&mut self, wall: u64) {
        // Wall time is read again after the system call, which charges the call's cost to the
        // long gap that caused it instead of to whatever tiny function comes next.
        self.estimate.advance(wall, || Some(Stamp { cpu: self.cpu.now()?, wall: self.wall.now() }));
    }

    /// The most recent reading.
    pub fn last(&self) -> Stamp {
        self.estimate.last()
    }

    /// How often the thread has come back from a wait since this was last asked.
    pub fn take_waits(&mut self) -> u64 {
        self.estimate.take_waits()
    }
}
