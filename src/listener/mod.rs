//! The part of a process that answers `yrs dump`, `yrs top` and `yrs attach`.
//!
//! It keeps no socket open, since one could be closed, inherited, left behind or flooded. A client binds one
//! and signals the background thread, which has a helper connect to it, answer one request and end.
//! Each file imports only from those after it:
//!
//! ```text
//! service       starting and stopping, in this process and its forks
//! conversation  one request and its answer
//! sessions      the clients that are recording, and the helper that switches that on and off
//! wire          the messages
//! ```

mod conversation;
mod service;
mod sessions;
pub mod wire;

pub use service::{ListenMode, at_exit, listen};
