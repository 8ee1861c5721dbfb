//! A thread's CPU time: from its count of cycles where that works, and otherwise in the scheduler's ticks.

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::LazyLock;

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetCurrentThreadId, OpenThread,
    THREAD_QUERY_LIMITED_INFORMATION,
};
use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

use super::handles::{Times, owned};
use crate::clock::{cycle_scale, monotonic};

/// Nanoseconds for each cycle, times 2^62. `None` unless the count keeps time, which under Wine it does not.
static SCALE: LazyLock<Option<u64>> = LazyLock::new(|| cycle_scale().filter(|&it| keeps_time(it)));

/// Whether the calling thread's cycles, while it computes, come to about the time that passes.
fn keeps_time(scale: u64) -> bool {
    const WATCH_NS: u64 = 100_000;
    let agrees = || {
        // SAFETY: the call has no preconditions, and its handle is never closed.
        let (thread, began) = (unsafe { GetCurrentThread() }, monotonic());
        let before = by_cycles(thread, scale)?;
        while monotonic() < began + WATCH_NS {}
        let counted = by_cycles(thread, scale)?.checked_sub(before)?;
        let passed = monotonic() - began;
        Some(counted.abs_diff(passed) < passed / 4)
    };
    // The thread may lose its processor in some tries.
    (0..10).any(|_| agrees() == Some(true))
}

fn by_cycles(thread: HANDLE, scale: u64) -> Option<u64> {
    let mut cycles = 0;
    // SAFETY: `cycles` is a valid place for the answer, and a bad handle only fails.
    let done = unsafe { QueryThreadCycleTime(thread, &mut cycles) };
    (done != 0).then(|| ((u128::from(cycles) * u128::from(scale)) >> 62) as u64)
}

pub struct CpuClock(Option<OwnedHandle>);

impl CpuClock {
    pub fn api_and_resolution() -> (&'static str, &'static str) {
        match *SCALE {
            Some(_) => ("QueryThreadCycleTime", "1ns"),
            None => ("GetThreadTimes", "15625000ns"),
        }
    }

    pub fn for_this_thread() -> Self {
        // SAFETY: the call gives a new handle or fails.
        Self(unsafe {
            owned(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, GetCurrentThreadId()))
        })
    }

    pub fn now(&self) -> Option<u64> {
        let thread = self.0.as_ref()?.as_raw_handle();
        match *SCALE {
            Some(scale) => by_cycles(thread, scale),
            None => Times::of_thread(thread).map(|it| it.cpu),
        }
    }
}

pub fn process_cpu() -> u64 {
    // SAFETY: the call has no preconditions.
    Times::of_process(unsafe { GetCurrentProcess() }).map_or(0, |it| it.cpu)
}
