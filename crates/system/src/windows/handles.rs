//! Handles of processes and threads.

use std::os::windows::io::{FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Threading::{GetProcessTimes, GetThreadTimes};
use windows_sys::core::BOOL;

/// # Safety
/// The handle must be new and nobody else's, unless it stands for a failure.
pub unsafe fn owned(handle: HANDLE) -> Option<OwnedHandle> {
    let is_valid = !handle.is_null() && handle != INVALID_HANDLE_VALUE;
    // SAFETY: the caller's promise.
    is_valid.then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// In nanoseconds.
pub struct Times {
    /// Since 1601.
    pub created: u128,
    /// It moves in the scheduler's ticks.
    pub cpu: u64,
}

type Place = *mut FILETIME;

impl Times {
    pub fn of_process(process: HANDLE) -> Option<Self> {
        Self::read(GetProcessTimes, process)
    }

    pub fn of_thread(thread: HANDLE) -> Option<Self> {
        Self::read(GetThreadTimes, thread)
    }

    fn read(
        ask: unsafe extern "system" fn(HANDLE, Place, Place, Place, Place) -> BOOL,
        subject: HANDLE,
    ) -> Option<Self> {
        let [created, exited, kernel, user] = &mut [FILETIME::default(); 4];
        // SAFETY: all four places are valid, and a bad handle only fails.
        let done = unsafe { ask(subject, created, exited, kernel, user) };
        let ns = |it: &FILETIME| {
            (u128::from(it.dwHighDateTime) << 32 | u128::from(it.dwLowDateTime)) * 100
        };
        (done != 0).then(|| Self { created: ns(created), cpu: (ns(kernel) + ns(user)) as u64 })
    }
}
