//! The process's one background thread, which the agent, the listener and a budget share. It never needs the GIL.
//!
//! ```text
//! forks     pauses the thread for a fork, and starts the child's
//! thread    the thread itself
//! service   what each of those implements
//! switcher  the one helper that enters Python
//! helpers   short-lived threads, for work that may take long
//! dormancy  keeps the thread from allocating while it has no work
//! ```

mod dormancy;
mod forks;
pub mod helpers;
mod service;
mod switcher;
mod thread;

pub use dormancy::Dormancy;
pub use forks::{after_fork_in_child, at_python_exit, register, watch_calling_thread};
pub use service::Service;
#[cfg(can_listen)]
pub use switcher::Start;
pub use thread::{Presence, background};
