//! What it takes to reach a running process, which only Linux has.

pub mod activity;
pub mod delivery;
pub mod exports;
pub mod memory;
pub mod nudge;
pub mod process;
pub mod sockets;
pub mod wake_signal;
