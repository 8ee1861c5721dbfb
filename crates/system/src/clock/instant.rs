//! The system's clocks, read without the C library. A tool such as libfaketime may have frozen that library's
//! clocks, and our waits must still end and our times still be real.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since an arbitrary moment.
#[inline(never)]
pub fn monotonic() -> u64 {
    #[cfg(target_os = "linux")]
    return read(rustix::time::ClockId::Monotonic);
    #[cfg(not(target_os = "linux"))]
    {
        #[allow(clippy::disallowed_types)]
        static ORIGIN: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        ORIGIN.elapsed().as_nanos() as u64
    }
}

/// Nanoseconds since the Unix epoch.
pub fn since_epoch() -> u64 {
    #[cfg(target_os = "linux")]
    return read(rustix::time::ClockId::Realtime);
    #[cfg(not(target_os = "linux"))]
    return std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
}

#[cfg(target_os = "linux")]
fn read(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// Like `std::time::Instant`, which `clippy.toml` forbids, but on [`monotonic`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        Self(Duration::from_nanos(monotonic()))
    }

    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(length))
    }
}

/// Saturates at zero.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
