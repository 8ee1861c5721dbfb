//! The part of a process that answers `yrs dump`, `yrs top` and `yrs attach`.
//!
//! It keeps no socket open. A client binds one and rings our one standing thread, which has a helper
//! connect to it, answer one request and end. Each file imports only from those after it:
//!
//! ```text
//! lifecycle     beginning, forks and the exit
//! porter        the standing thread
//! conversation  one request and its answer
//! visits        who is recording from outside, and the thread that switches that on and off
//! helpers       short-lived threads
//! wire          what is said
//! ```

mod conversation;
mod helpers;
mod lifecycle;
mod porter;
mod visits;
pub mod wire;

pub use lifecycle::{Wish, after_fork_in_child, at_exit, listen};
