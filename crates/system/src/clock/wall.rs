//! Wall time: the cycle counter where it is trustworthy, the monotonic clock elsewhere.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::instant::monotonic;

static SCALE: LazyLock<u64> = LazyLock::new(|| counter::calibrate().unwrap_or(0));
/// Makes up for the counter's jumps so far.
static OFFSET: AtomicU64 = AtomicU64::new(0);

/// The two clocks may drift apart by this, and by a thousandth, without either having jumped.
const MIN_JUMP_NS: u64 = 5_000_000;

#[derive(Clone, Copy)]
pub struct WallClock {
    /// Nanoseconds per tick, times 2^62, which makes converting one multiplication. Zero where the
    /// counter is not used.
    scale: u64,
    offset: u64,
}

impl WallClock {
    /// The first call spends a millisecond calibrating.
    pub fn get() -> Self {
        Self { scale: *SCALE, offset: OFFSET.load(Relaxed) }
    }

    pub fn api(self) -> &'static str {
        if self.scale == 0 { "monotonic" } else { "rdtsc" }
    }

    /// Nanoseconds since an arbitrary moment.
    #[inline(always)]
    pub fn now(self) -> u64 {
        self.counted().unwrap_or_else(|| {
            crate::cold_path();
            monotonic()
        })
    }

    /// As [`Self::now`], but `None` where that would call the system.
    #[inline(always)]
    fn counted(self) -> Option<u64> {
        if self.scale == 0 {
            return None;
        }
        let counted = (u128::from(counter::ticks() << 2) * u128::from(self.scale)) >> 64;
        Some((counted as u64).wrapping_add(self.offset))
    }
}

/// A wall clock that is checked against the monotonic clock, since the counter restarts after a suspend and
/// jumps when a snapshot is restored.
pub struct CheckedClock {
    clock: WallClock,
    /// Both clocks' readings when they were last compared.
    compared: Comparison,
}

#[derive(Clone, Copy)]
struct Comparison {
    wall: u64,
    monotonic: u64,
}

impl Comparison {
    fn of(clock: WallClock) -> Self {
        // A thread that was interrupted between the readings would take that for a jump.
        loop {
            let (before, wall, after) = (monotonic(), clock.now(), monotonic());
            if after - before < MIN_JUMP_NS / 2 {
                return Self { wall, monotonic: after };
            }
        }
    }
}

impl CheckedClock {
    pub fn get() -> Self {
        let clock = WallClock::get();
        Self { clock, compared: Comparison::of(clock) }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    #[inline(always)]
    pub fn counted(&self) -> Option<u64> {
        self.clock.counted()
    }

    /// Corrects a jump of the counter, and returns whether there was one.
    pub fn resync(&mut self) -> bool {
        let is_recent = self.now().wrapping_sub(self.compared.wall) < MIN_JUMP_NS / 2;
        if self.clock.scale == 0 || is_recent {
            return false;
        }
        let now = Comparison::of(self.clock);
        let elapsed = now.monotonic.saturating_sub(self.compared.monotonic);
        let right = self.compared.wall + elapsed;
        let counted = now.wall.wrapping_sub(self.clock.offset);
        let fits =
            |offset| counted.wrapping_add(offset).abs_diff(right) < MIN_JUMP_NS + elapsed / 1000;
        let has_jumped = !fits(self.clock.offset);
        if has_jumped {
            // The first thread to notice sets the offset for all, so that their times stay comparable.
            let settled = Some(OFFSET.load(Relaxed)).filter(|&offset| fits(offset));
            self.clock.offset = settled.unwrap_or(right.wrapping_sub(counted));
            OFFSET.store(self.clock.offset, Relaxed);
        }
        self.compared = Comparison { wall: counted.wrapping_add(self.clock.offset), ..now };
        has_jumped
    }
}

/// Nanoseconds for each of the processor's cycles, times 2^62. It takes a millisecond to measure.
#[cfg(windows)]
pub fn cycle_scale() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    return counter::measure();
    #[cfg(not(target_arch = "x86_64"))]
    None
}

#[cfg(all(target_arch = "x86_64", any(target_os = "linux", windows)))]
mod counter {
    use super::monotonic;

    const CALIBRATION_NS: u64 = 1_000_000;

    #[inline(always)]
    pub fn ticks() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    /// The kernel keeps time by the counter only after finding it invariant and in step on all cores.
    fn is_trusted() -> bool {
        const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        cfg!(target_os = "linux") && std::fs::read(SOURCE).is_ok_and(|it| it == b"tsc\n")
    }

    /// Both clocks at one moment: the tightest of several tries, in case one was interrupted.
    fn pair() -> (u64, u64) {
        let tries = [(); 16].map(|()| (ticks(), monotonic(), ticks()));
        let tightest = tries.into_iter().min_by_key(|(before, _, after)| after.abs_diff(*before));
        tightest.map_or((0, 0), |(before, ns, after)| (before.midpoint(after), ns))
    }

    pub fn calibrate() -> Option<u64> {
        is_trusted().then(measure)?
    }

    pub fn measure() -> Option<u64> {
        let (first_ticks, first_ns) = pair();
        while monotonic() < first_ns + CALIBRATION_NS {
            std::hint::spin_loop();
        }
        let (last_ticks, last_ns) = pair();
        let ticks = u128::from(last_ticks.checked_sub(first_ticks)?);
        (u128::from(last_ns - first_ns) << 62).checked_div(ticks)?.try_into().ok()
    }
}

#[cfg(not(all(target_arch = "x86_64", any(target_os = "linux", windows))))]
mod counter {
    pub fn ticks() -> u64 {
        unreachable!("the scale is zero on this platform")
    }

    pub fn calibrate() -> Option<u64> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_either_way_is_made_up_for() {
        for jump in [3_600_000_000_000_u64, 60_000_000_000_u64.wrapping_neg()] {
            let (began, mut checked) = (monotonic(), CheckedClock::get());
            let before = checked.now();
            checked.clock.offset = checked.clock.offset.wrapping_add(jump);
            assert_eq!(checked.resync(), checked.clock.scale != 0);
            let passed = checked.now().abs_diff(before);
            assert!(passed < monotonic() - began + MIN_JUMP_NS && !checked.resync());
        }
    }
}
