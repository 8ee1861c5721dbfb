//! A memory barrier on every thread of the process, paid for by the one that asks.

#[cfg(target_os = "linux")]
fn membarrier(command: std::ffi::c_int) -> bool {
    // SAFETY: the call reads and writes no memory of ours.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Says whether the system has such a barrier, and has now issued one.
#[cfg(target_os = "linux")]
pub fn on_every_thread() -> bool {
    let issue = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    issue() || membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && issue()
}

#[cfg(windows)]
pub fn on_every_thread() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { windows_sys::Win32::System::Threading::FlushProcessWriteBuffers() };
    true
}

#[cfg(not(any(target_os = "linux", windows)))]
pub fn on_every_thread() -> bool {
    false
}
