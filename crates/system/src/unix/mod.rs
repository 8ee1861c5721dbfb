//! Linux, and what other Unix systems have of the same.

#[cfg(can_rebind)]
mod exiting;
pub mod files;
#[cfg(target_os = "linux")]
pub mod freezing;
#[cfg(can_rebind)]
pub mod guarding;
pub mod processes;
#[cfg_attr(not(can_rebind), expect(dead_code, reason = "no handler can be hidden there"))]
pub mod signals;
pub mod streams;
pub mod threads;
#[cfg(target_os = "linux")]
mod timers;
