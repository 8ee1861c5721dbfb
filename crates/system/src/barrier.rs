//! A memory barrier on every thread of the process, paid for by the calling thread.

/// Returns whether the system has such a barrier, and has now issued one.
#[cfg(target_os = "linux")]
pub fn on_every_thread() -> bool {
    use rustix::thread::{MembarrierCommand, membarrier};
    let issue = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    issue() || membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() && issue()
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
