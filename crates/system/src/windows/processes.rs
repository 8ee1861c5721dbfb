//! This process and others.

use std::ffi::c_int;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, GetLastError, WAIT_TIMEOUT};
use windows_sys::Win32::System::Threading::{
    OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject,
};

/// `os.execv` starts another process, and ends this one.
pub const CAN_REPLACE_ITSELF: bool = false;

unsafe extern "C" {
    fn _exit(status: c_int) -> !;
}

pub fn is_alive(pid: u32) -> bool {
    // SAFETY: a handle that is not null is new, and nobody else's.
    unsafe {
        let handle = OpenProcess(PROCESS_SYNCHRONIZE, 0, pid);
        if handle.is_null() {
            return GetLastError() == ERROR_ACCESS_DENIED;
        }
        let handle = OwnedHandle::from_raw_handle(handle);
        WaitForSingleObject(handle.as_raw_handle(), 0) == WAIT_TIMEOUT
    }
}

pub fn is_detached(_pid: u32) -> bool {
    false
}

pub fn children_so_far() -> (bool, i64) {
    (false, 0)
}

pub fn is_init() -> bool {
    false
}

pub fn can_change_user() -> bool {
    false
}

pub fn exit_at_once(status: c_int) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { _exit(status) }
}

/// A library's exit functions run here only once every other thread has been killed.
pub fn call_at_exit(_function: extern "C" fn()) {}

pub fn call_at_immediate_exit(_function: fn(c_int)) {}

pub fn call_at_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}
