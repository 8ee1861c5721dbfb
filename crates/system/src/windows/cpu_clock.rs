//! A thread's CPU time: from its count of cycles where that works, and otherwise in the scheduler's ticks.

use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::sync::LazyLock;

use windows_sys::Win32::Foundation::{FILETIME, HANDLE};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetCurrentThreadId, GetProcessTimes, GetThreadTimes,
    OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
};
use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;
use windows_sys::core::BOOL;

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

type Place = *mut FILETIME;

fn by_ticks(
    ask: unsafe extern "system" fn(HANDLE, Place, Place, Place, Place) -> BOOL,
    subject: HANDLE,
) -> Option<u64> {
    let [created, exited, kernel, user] = &mut [FILETIME::default(); 4];
    // SAFETY: all four places are valid, and a bad handle only fails.
    let done = unsafe { ask(subject, created, exited, kernel, user) };
    let ns =
        |it: &FILETIME| (u64::from(it.dwHighDateTime) << 32 | u64::from(it.dwLowDateTime)) * 100;
    (done != 0).then(|| ns(kernel) + ns(user))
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
        // SAFETY: a non-null result is a new handle that nothing else owns.
        Self(unsafe {
            let handle = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, GetCurrentThreadId());
            (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle))
        })
    }

    pub fn now(&self) -> Option<u64> {
        let thread = self.0.as_ref()?.as_raw_handle();
        match *SCALE {
            Some(scale) => by_cycles(thread, scale),
            None => by_ticks(GetThreadTimes, thread),
        }
    }
}

pub fn process_cpu() -> u64 {
    // SAFETY: the call has no preconditions.
    by_ticks(GetProcessTimes, unsafe { GetCurrentProcess() }).unwrap_or(0)
}
