//! Linux, and what other Unix systems have of the same.

#[cfg(can_rebind)]
mod exiting;
pub mod files;
pub mod freezing;
pub mod guarding;
pub mod processes;
#[cfg_attr(not(can_rebind), expect(dead_code, reason = "no handler can be hidden there"))]
pub mod signals;
pub mod streams;
pub mod threads;
mod timers;
