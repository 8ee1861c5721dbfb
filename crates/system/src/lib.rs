//! The operating system's calls, behind safe functions. Nothing here knows of Python or of profiles.
//!
//! A function marked *signal-safe* takes no lock and allocates nothing.

pub mod alert;
pub mod barrier;
pub mod biased_lock;
pub mod clock;
pub mod descriptors;
pub mod file;
#[cfg(target_os = "linux")]
mod folders;
#[cfg(can_rebind)]
pub mod imports;
#[cfg(can_rebind)]
mod interposing;
#[cfg(can_listen)]
pub mod linux;
pub mod local;
pub mod memory;
pub mod scheduler;
mod signal_types;
mod sync;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::{files, processes, signals, streams, threads};
#[cfg(windows)]
pub use windows::{blockings, files, imports, processes, signals, streams, termination, threads};

#[cfg(target_os = "linux")]
pub use unix::freezing;
/// Only Linux can list a process's threads from a signal handler, so elsewhere they keep running.
#[cfg(not(target_os = "linux"))]
pub mod freezing {
    pub fn prepare(_hold: fn(crate::signals::Interrupted)) {}

    pub fn stop_others() {}

    pub fn stop_again_after(_delay: std::time::Duration) -> bool {
        false
    }

    pub fn is_asleep(_thread: u32) -> Option<bool> {
        None
    }
}

#[cfg(can_rebind)]
pub use unix::guarding;
/// Where `sigaction` cannot be interposed, no signal handler is installed.
#[cfg(not(can_rebind))]
pub mod guarding {
    pub fn prepare() -> bool {
        false
    }

    pub fn guard(_on_signal: fn(crate::signals::Signal, crate::signals::Interrupted)) {}
}

/// Tells the compiler to lay the calling branch out of the way of the usual one.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// `false`, on a path that is seldom taken.
#[inline(always)]
pub fn cold_false() -> bool {
    cold_path();
    false
}
