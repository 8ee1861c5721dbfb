//! The operating system's calls, behind safe functions. Nothing here knows of Python or of profiles.
//!
//! A function marked *signal-safe* takes no lock and allocates nothing.

pub mod alert;
pub mod barrier;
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
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::{files, freezing, guarding, processes, signals, streams, threads};
#[cfg(windows)]
pub use windows::{files, freezing, guarding, processes, signals, streams, threads};
