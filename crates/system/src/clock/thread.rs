//! One thread's clocks.

use super::cpu::Blockings;
use super::estimate::{CpuEstimate, Reading, Wait};
use super::wall::CheckedClock;
use super::{CpuClock, Stamp};

/// Where the time comes from. Tests have their own.
pub trait Clocks {
    fn wall(&self) -> u64;

    /// The wall time, unless reading it takes a call.
    #[inline(always)]
    fn wall_if_cheap(&self) -> Option<u64> {
        Some(self.wall())
    }

    /// Costly. `None` once the thread is gone.
    fn cpu(&self) -> Option<u64>;

    /// Corrects the wall clock if it has jumped, and returns whether it had.
    fn resync_wall(&mut self) -> bool {
        false
    }

    /// See [`Reading::has_blocked`].
    fn has_blocked(&mut self) -> Option<bool> {
        None
    }
}

#[repr(C)] // Keeps what every event reads side by side.
pub struct SystemClocks {
    wall: CheckedClock,
    cpu: CpuClock,
    /// Only where the CPU clock is coarse.
    blockings: Option<Box<Blockings>>,
}

impl SystemClocks {
    pub fn for_this_thread() -> Self {
        let blockings = CpuClock::is_coarse().then(|| Box::new(Blockings::of_this_thread()));
        Self { wall: CheckedClock::get(), cpu: CpuClock::for_this_thread(), blockings }
    }

    #[cfg(can_listen)]
    pub fn for_thread(thread: u32) -> Self {
        Self { wall: CheckedClock::get(), cpu: CpuClock::for_thread(thread), blockings: None }
    }
}

impl Clocks for SystemClocks {
    #[inline(always)]
    fn wall(&self) -> u64 {
        self.wall.now()
    }

    #[inline(always)]
    fn wall_if_cheap(&self) -> Option<u64> {
        self.wall.counted()
    }

    fn cpu(&self) -> Option<u64> {
        self.cpu.now()
    }

    fn resync_wall(&mut self) -> bool {
        self.wall.resync()
    }

    fn has_blocked(&mut self) -> Option<bool> {
        self.blockings.as_mut().map(|blockings| blockings.have_risen())
    }
}

/// One thread's clocks, which any thread may read. Neither goes backwards, and CPU time never advances by
/// more than wall time.
pub struct ThreadClock<C> {
    clocks: C,
    estimate: CpuEstimate,
}

impl<C: Clocks> ThreadClock<C> {
    pub fn new(clocks: C) -> Self {
        let start = Stamp { cpu: clocks.cpu().unwrap_or(0), wall: clocks.wall(), overhead: 0 };
        Self { clocks, estimate: CpuEstimate::new(start) }
    }

    /// `on_wait` is called if the thread may have been off the CPU since the previous reading. It returns
    /// whether the next gap must be reported in any case. `overhead` is all that has been charged so far.
    #[inline(always)]
    pub fn now(&mut self, overhead: u64, on_wait: impl FnOnce(Wait) -> bool) -> Stamp {
        let wall = self.clocks.wall();
        if self.short_gap(wall).is_some() {
            self.pass_short_gap(wall);
            self.set_overhead(overhead);
        } else {
            self.catch_up(wall, overhead, on_wait);
        }
        self.estimate.last()
    }

    /// The wall time. It is not a reading until it is given to [`Self::pass_short_gap`].
    #[inline(always)]
    pub fn wall(&self) -> u64 {
        self.clocks.wall()
    }

    /// See [`Clocks::wall_if_cheap`].
    #[inline(always)]
    pub fn wall_if_cheap(&self) -> Option<u64> {
        self.clocks.wall_if_cheap()
    }

    /// The time from the latest reading to `wall`, if the thread counts as having been on the CPU for all of it.
    #[inline(always)]
    pub fn short_gap(&self, wall: u64) -> Option<u64> {
        self.estimate.short_gap(wall)
    }

    /// Makes `wall` the latest reading. See [`Self::short_gap`].
    #[inline(always)]
    pub fn pass_short_gap(&mut self, wall: u64) {
        self.estimate.pass_short_gap(wall);
    }

    /// Sets the overhead of the latest reading.
    #[inline(always)]
    pub fn set_overhead(&mut self, overhead: u64) {
        self.estimate.set_overhead(overhead);
    }

    #[cold]
    #[inline(never)]
    fn catch_up(&mut self, mut wall: u64, overhead: u64, on_wait: impl FnOnce(Wait) -> bool) {
        if self.estimate.needs_kernel(wall) && self.clocks.resync_wall() {
            wall = self.clocks.wall();
        }
        // Wall time is read again after the system call, which charges the call's cost to the
        // long gap that caused it instead of to whatever tiny function comes next.
        let kernel = || {
            let (cpu, has_blocked) = (self.clocks.cpu()?, self.clocks.has_blocked());
            Some(Reading { now: Stamp::new(self.clocks.wall(), cpu), has_blocked })
        };
        if self.estimate.advance((wall, overhead), kernel).is_some_and(on_wait) {
            self.report_next_gap();
        }
    }

    pub fn report_next_gap(&mut self) {
        self.estimate.distrust();
    }

    /// The most recent reading.
    #[inline(always)]
    pub fn last(&self) -> Stamp {
        self.estimate.last()
    }
}
