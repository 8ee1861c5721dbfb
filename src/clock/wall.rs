//! Wall time: the cycle counter where it is trustworthy, the monotonic clock elsewhere.

use std::sync::LazyLock;
use std::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
static CLOCK: LazyLock<WallClock> =
    LazyLock::new(|| WallClock { scale: counter::calibrate().unwrap_or(0) });

#[derive(Clone, Copy)]
pub struct WallClock {
    /// Nanoseconds per tick, times 2^62, which makes converting one multiplication. Zero where the
    /// counter is not used.
    scale: u64,
}

impl WallClock {
    /// The first call spends a millisecond calibrating.
    pub fn get() -> Self {
        *CLOCK
    }

    pub fn api(self) -> &'static str {
        if self.scale == 0 { "monotonic" } else { "rdtsc" }
    }

    /// Nanoseconds since an arbitrary moment.
    #[inline(always)]
    pub fn now(self) -> u64 {
        if self.scale == 0 {
            return monotonic();
        }
        ((u128::from(counter::ticks() << 2) * u128::from(self.scale)) >> 64) as u64
    }
}

#[inline(never)]
fn monotonic() -> u64 {
    ORIGIN.elapsed().as_nanos() as u64
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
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
        std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
            .is_ok_and(|source| source == b"tsc\n")
    }

    /// Both clocks at one moment: the tightest of several tries, in case one was interrupted.
    fn pair() -> (u64, u64) {
        let tries = [(); 16].map(|()| (ticks(), monotonic(), ticks()));
        let tightest = tries.into_iter().min_by_key(|(before, _, after)| after.abs_diff(*before));
        tightest.map_or((0, 0), |(before, ns, after)| (before.midpoint(after), ns))
    }

    pub fn calibrate() -> Option<u64> {
        if !is_trusted() {
            return None;
        }
        let (first_ticks, first_ns) = pair();
        while monotonic() < first_ns + CALIBRATION_NS {
            std::hint::spin_loop();
        }
        let (last_ticks, last_ns) = pair();
        let ticks = u128::from(last_ticks.checked_sub(first_ticks)?);
        (u128::from(last_ns - first_ns) << 62).checked_div(ticks)?.try_into().ok()
    }
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
mod counter {
    pub fn ticks() -> u64 {
        unreachable!("the scale is zero on this platform")
    }

    pub fn calibrate() -> Option<u64> {
        None
    }
}
