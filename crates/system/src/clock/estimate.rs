//! Estimates a thread's CPU time between the kernel's answers.
//!
//! A thread whose previous event was microseconds ago has hardly been off the CPU, so a short gap
//! counts as CPU time. The kernel is asked after a long gap, and at intervals so that the error
//! cannot build up.
//!
//! Some kernels count CPU time in ticks of 10 ms or so, which says little about one gap. There a gap
//! in which the thread never blocked counts as CPU time, as far as the ticks allow.

use super::Stamp;

pub const SHORT_GAP_NS: u64 = 15_000;
const SYNC_INTERVAL_NS: u64 = 1_000_000;
const LONGEST_TICK_NS: u64 = 20_000_000;
/// Reading the CPU clock makes the kernel notice that a time slice is over, so a longer read was preempted.
const LONGEST_READ_NS: u64 = 50_000;

/// A gap between two readings, in which the thread may have been off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub from: Stamp,
    pub until: Stamp,
    /// Whether the kernel was asked at its end.
    pub is_measured: bool,
    /// Further off-CPU time that was found and did not fit in this gap. The next gaps are charged with it.
    pub owed: u64,
}

impl Wait {
    pub fn off_cpu(&self) -> u64 {
        (self.until - self.from).wall - (self.until - self.from).cpu
    }

    pub fn is_noticeable(off_cpu: u64) -> bool {
        off_cpu > SHORT_GAP_NS
    }
}

/// What the kernel says of a thread.
#[derive(Clone, Copy)]
pub struct Reading {
    pub now: Stamp,
    /// Whether the thread may have blocked since the last reading. `None` unless the CPU clock is coarse.
    pub has_blocked: Option<bool>,
}

impl From<Stamp> for Reading {
    fn from(now: Stamp) -> Self {
        Self { now, has_blocked: None }
    }
}

pub struct CpuEstimate {
    /// The latest reading, with its CPU time as a distance from its wall time, which a short gap leaves as it is.
    wall: u64,
    overhead: u64,
    wall_less_cpu: u64,
    /// Until this wall time, a short gap simply counts as CPU time.
    trusted_until: u64,
    sync_due: u64,
    /// CPU time reported beyond the kernel's value, which the next gaps pay back.
    debt: u64,
    /// A coarse clock's latest value, and the smallest step that it has taken.
    coarse_cpu: u64,
    tick: u64,
    /// What asking the kernel took, the last time that it was not preempted.
    read_cost: u64,
}

impl CpuEstimate {
    pub fn new(now: Stamp) -> Self {
        let sync_due = now.wall + SYNC_INTERVAL_NS;
        Self {
            wall: now.wall,
            overhead: now.overhead,
            wall_less_cpu: now.wall.wrapping_sub(now.cpu),
            trusted_until: sync_due,
            sync_due,
            debt: 0,
            coarse_cpu: now.cpu,
            tick: LONGEST_TICK_NS,
            read_cost: 0,
        }
    }

    #[inline(always)]
    pub fn last(&self) -> Stamp {
        let cpu = self.wall.wrapping_sub(self.wall_less_cpu);
        Stamp { wall: self.wall, cpu, overhead: self.overhead }
    }

    /// The time up to `wall`, if it simply counts as CPU time. If not, call [`Self::advance`].
    #[inline(always)]
    pub fn short_gap(&self, wall: u64) -> Option<u64> {
        // A clock that stepped back wraps round to a long gap.
        let gap = wall.wrapping_sub(self.wall);
        if gap > SHORT_GAP_NS || wall >= self.trusted_until {
            crate::cold_path();
            return None;
        }
        Some(gap)
    }

    #[inline(always)]
    pub fn pass_short_gap(&mut self, wall: u64) {
        self.wall = wall;
    }

    /// Sets the overhead of the latest reading.
    #[inline(always)]
    pub fn set_overhead(&mut self, overhead: u64) {
        self.overhead = overhead;
    }

    pub fn needs_kernel(&self, wall: u64) -> bool {
        wall.wrapping_sub(self.wall) > SHORT_GAP_NS || wall >= self.sync_due
    }

    /// The CPU time that the estimate should reach if the gap has room, and the most that it can be.
    fn bounds(&mut self, Reading { now, has_blocked }: Reading) -> (u64, u64) {
        let Some(has_blocked) = has_blocked else { return (now.cpu, now.cpu) };
        let step = now.cpu.saturating_sub(std::mem::replace(&mut self.coarse_cpu, now.cpu));
        if step > 0 {
            self.tick = self.tick.min(step);
        }
        let most = now.cpu + self.tick;
        match (has_blocked, step) {
            (false, _) => (most, most),
            // What is still owed from an earlier tick is not this gap's.
            (true, 0) => (self.last().cpu, most),
            (true, _) => (now.cpu, most),
        }
    }

    /// `kernel` gives `None` for a thread that is gone.
    pub fn advance(
        &mut self,
        (wall, overhead): (u64, u64),
        kernel: impl FnOnce() -> Option<Reading>,
    ) -> Option<Wait> {
        let (from, gap) = (self.last(), wall.checked_sub(self.wall)?);
        let is_measured = self.needs_kernel(wall);
        let until = if !is_measured {
            let repaid = self.debt.min(gap);
            self.debt -= repaid;
            Stamp { wall, cpu: from.cpu + gap - repaid, overhead }
        } else {
            let reading = kernel().unwrap_or(Stamp { wall, ..from }.into());
            let gap = reading.now.wall.saturating_sub(from.wall);
            let (wanted, most) = self.bounds(reading);
            let busy = wanted.saturating_sub(from.cpu).min(gap);
            self.debt = from.cpu.saturating_sub(most);
            if let read_cost @ ..=LONGEST_READ_NS = reading.now.wall.saturating_sub(wall) {
                self.read_cost = read_cost;
            }
            // For long gaps, cap the estimated overhead at the measured CPU time. For short ones the errors
            // even out.
            let overhead = (overhead - from.overhead + self.read_cost).min(busy);
            self.sync_due = from.wall + gap + SYNC_INTERVAL_NS;
            from + Stamp { wall: gap, cpu: busy, overhead }
        };
        (self.wall, self.overhead) = (until.wall, until.overhead);
        self.wall_less_cpu = until.wall.wrapping_sub(until.cpu);
        self.trusted_until = if self.debt == 0 { self.sync_due } else { 0 };
        Some(Wait { from, until, is_measured, owed: self.debt })
    }

    /// Has the next gap go to [`Self::advance`], however short.
    pub fn distrust(&mut self) {
        self.trusted_until = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds (gap, of which on the CPU) pairs; returns the estimate, the truth and the kernel reads.
    fn run(gaps: impl IntoIterator<Item = (u64, u64)>) -> (Stamp, Stamp, u64) {
        let (mut truth, mut reads) = (Stamp::default(), 0);
        let mut estimate = CpuEstimate::new(truth);
        for (wall, cpu) in gaps {
            truth += Stamp::new(wall, cpu);
            let before = estimate.last();
            if estimate.short_gap(truth.wall).is_some() {
                estimate.pass_short_gap(truth.wall);
            } else {
                estimate.advance((truth.wall, 0), || {
                    reads += 1;
                    Some(truth.into())
                });
            }
            let step = estimate.last() - before;
            assert!(step.cpu <= step.wall);
        }
        (estimate.last(), truth, reads)
    }

    #[test]
    fn busy_threads_ask_the_kernel_once_a_millisecond() {
        let (estimate, truth, reads) = run(vec![(100, 100); 50_000]);
        assert_eq!((estimate, reads), (truth, 5));
    }

    #[test]
    fn a_sleep_is_measured_by_the_kernel() {
        let (estimate, _, reads) = run([(500, 500), (9_000_000, 2_000), (300, 300)]);
        assert_eq!((estimate, reads), (Stamp::new(9_000_800, 2_800), 1));
    }

    #[test]
    fn a_gap_is_reported_with_its_time_off_the_cpu() {
        let mut estimate = CpuEstimate::new(Stamp::new(100, 10));
        let mut advance = |wall, cpu| {
            let wait = estimate.advance((wall, 0), || Some(Stamp::new(wall, cpu).into())).unwrap();
            (wait.from.wall, wait.until.wall, wait.off_cpu())
        };
        assert_eq!(advance(900_100, 900_010), (100, 900_100, 0));
        assert_eq!(advance(1_000_100, 930_010), (900_100, 1_000_100, 70_000));
    }

    #[test]
    fn waits_too_short_to_notice_do_not_build_up() {
        let (estimate, truth, _) = run(vec![(10_000, 3_000); 20_000]);
        assert!(estimate.cpu.abs_diff(truth.cpu) <= SYNC_INTERVAL_NS);
    }

    #[test]
    fn a_clock_that_ticks_gives_computing_to_whoever_computed() {
        const MS: u64 = 1_000_000;
        // Each is a gap's wall and CPU time, and whether it blocked.
        let (compute, delay, both) = ((2, 2, false), (8, 0, true), (8, 3, true));
        for tick in [10 * MS, 15_625_000] {
            for worker in [compute, both] {
                let (mut truth, mut booked) = (Stamp::default(), [0; 2]);
                let mut estimate = CpuEstimate::new(truth);
                for (who, (wall, cpu, blocks)) in [(0, worker), (1, delay)].repeat(1000) {
                    truth += Stamp::new(wall * MS, cpu * MS);
                    let (before, cpu) = (estimate.last(), truth.cpu / tick * tick);
                    let reading =
                        Reading { now: Stamp { cpu, ..truth }, has_blocked: Some(blocks) };
                    estimate.advance((truth.wall, 0), || Some(reading));
                    booked[who] += (estimate.last() - before).cpu;
                }
                assert_eq!(booked[1], 0);
                // A gap that both computes and blocks gets a tick only as far as it has room for it.
                let least =
                    if worker == both { truth.cpu * 8 * MS / tick - tick } else { truth.cpu };
                assert!((least..=truth.cpu).contains(&booked[0]), "{booked:?} of {truth:?}");
            }
        }
    }

    #[test]
    fn a_long_gap_is_charged_for_asking_the_kernel_as_far_as_it_computed() {
        let mut estimate = CpuEstimate::new(Stamp::default());
        let mut advance = |(wall, overhead), cpu| {
            estimate.advance((wall, overhead), || Some(Stamp::new(wall + 700, cpu).into()));
            estimate.last().overhead
        };
        assert_eq!(advance((100_000, 30), 90_000), 730);
        assert_eq!(advance((900_000, 500_000), 92_000), 2_730);
    }

    #[test]
    fn being_preempted_while_asking_the_kernel_is_not_our_cost() {
        let mut estimate = CpuEstimate::new(Stamp::default());
        estimate.advance((100_000, 0), || Some(Stamp::new(100_700, 100_700).into()));
        estimate.advance((2_000_000, 700), || Some(Stamp::new(6_000_000, 2_000_700).into()));
        assert_eq!(estimate.last(), Stamp { wall: 6_000_000, cpu: 2_000_700, overhead: 1_400 });
    }

    #[test]
    fn a_clock_that_steps_back_is_ignored() {
        let start = Stamp::new(1_000, 10);
        let mut estimate = CpuEstimate::new(start);
        assert_eq!(estimate.short_gap(900), None);
        estimate.advance((900, 0), || None);
        assert_eq!(estimate.last(), start);
    }
}
