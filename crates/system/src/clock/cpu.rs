//! The kernel's count of one thread's CPU time, readable from any thread.
//!
//! On each platform `now` gives nanoseconds, or `None` once the thread is gone.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::ThreadId;

use super::instant::monotonic;

pub use platform::CpuClock;

impl CpuClock {
    /// Whether the clock moves in ticks, as under gVisor. The first call watches it for a moment.
    pub fn is_coarse() -> bool {
        const WATCH_NS: u64 = 20_000;
        static ANSWER: AtomicU8 = AtomicU8::new(u8::MAX);
        let stands_still = |_| {
            let (clock, began) = (Self::for_this_thread(), monotonic());
            let before = clock.now();
            while monotonic() < began + WATCH_NS {}
            clock.now() == before
        };
        if ANSWER.load(Relaxed) == u8::MAX {
            // A tick may fall in one try.
            ANSWER.store((0..3).any(stands_still).into(), Relaxed);
        }
        ANSWER.load(Relaxed) == 1
    }
}

/// How often one thread has blocked, which only that thread can ask.
pub struct Blockings {
    owner: ThreadId,
    count: Option<u64>,
}

impl Blockings {
    pub fn of_this_thread() -> Self {
        Self { owner: std::thread::current().id(), count: count_blockings() }
    }

    /// Whether the thread has blocked since the last call. True if that cannot be known.
    pub fn have_risen(&mut self) -> bool {
        if self.owner != std::thread::current().id() {
            return true;
        }
        let before = std::mem::replace(&mut self.count, count_blockings());
        before.is_none() || before != self.count
    }
}

/// How often the calling thread has blocked, and how often it has been preempted.
#[inline]
fn count_switches() -> Option<(u64, u64)> {
    #[cfg(target_os = "linux")]
    // SAFETY: a zeroed record is valid, and is the place for the answer.
    return unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let status = libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        (status == 0).then_some((usage.ru_nvcsw as _, usage.ru_nivcsw as _))
    };
    #[cfg(not(target_os = "linux"))]
    None
}

pub fn count_blockings() -> Option<u64> {
    #[cfg(windows)]
    return crate::blockings::count();
    #[cfg(not(windows))]
    count_switches().map(|(blockings, _)| blockings)
}

pub fn count_preemptions() -> Option<u64> {
    count_switches().map(|(_, preemptions)| preemptions)
}

#[cfg(all(unix, not(target_os = "macos")))]
mod platform {
    pub struct CpuClock(Option<libc::clockid_t>);

    impl CpuClock {
        pub fn api_and_resolution() -> (&'static str, &'static str) {
            ("clock_gettime", "1ns")
        }

        pub fn for_this_thread() -> Self {
            let mut id = 0;
            // SAFETY: the calling thread is alive, and `id` is a valid place for the answer.
            let status = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut id) };
            Self((status == 0).then_some(id))
        }

        /// `thread` is the kernel's id. `pthread_getcpuclockid` would need the thread to be alive.
        #[cfg(can_listen)]
        pub fn for_thread(thread: u32) -> Self {
            const OF_ONE_THREADS_RUNNING: libc::clockid_t = 6;
            Self(Some(!(thread as libc::clockid_t) << 3 | OF_ONE_THREADS_RUNNING))
        }

        pub fn now(&self) -> Option<u64> {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `time` is a valid place for the answer; a stale clock id only fails.
            let status = unsafe { libc::clock_gettime(self.0?, &mut time) };
            (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
        }
    }
}

#[cfg(target_os = "macos")]
mod platform {
    pub struct CpuClock(libc::mach_port_t);

    impl CpuClock {
        pub fn api_and_resolution() -> (&'static str, &'static str) {
            ("thread_info", "1000ns")
        }

        pub fn for_this_thread() -> Self {
            // SAFETY: the calling thread is alive.
            Self(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) })
        }

        pub fn now(&self) -> Option<u64> {
            let mut info = std::mem::MaybeUninit::<libc::thread_basic_info>::zeroed();
            let mut count = libc::THREAD_BASIC_INFO_COUNT;
            let flavor = libc::THREAD_BASIC_INFO as libc::thread_flavor_t;
            // SAFETY: `info` has room for `count` integers and is valid when zeroed; a stale port
            // only fails.
            let (status, info) = unsafe {
                let status =
                    libc::thread_info(self.0, flavor, info.as_mut_ptr().cast(), &mut count);
                (status, info.assume_init())
            };
            let ns = |time: libc::time_value_t| {
                time.seconds as u64 * 1_000_000_000 + time.microseconds as u64 * 1_000
            };
            (status == libc::KERN_SUCCESS).then(|| ns(info.user_time) + ns(info.system_time))
        }
    }
}

#[cfg(windows)]
use crate::windows::cpu_clock as platform;

/// How far [`process_cpu`] may be behind.
pub const PROCESS_CPU_TICK_NS: u64 = if cfg!(windows) { 15_625_000 } else { 0 };

/// The CPU time of all of the process's threads, past and present, in nanoseconds.
#[cfg(unix)]
pub fn process_cpu() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(windows)]
pub use platform::process_cpu;
