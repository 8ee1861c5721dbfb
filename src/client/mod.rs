//! The side of `yrs dump`, `yrs top` and `yrs attach` that runs in the command's own process. Each
//! file imports only from those after it:
//!
//! ```text
//! top       the terminal view
//! attach    recording for a while
//! watch     a process and its workers, as they are recorded
//! dump      one snapshot of a process
//! injection injection into a process that does not listen
//! channel   requests to one process
//! ```

pub mod attach;
mod channel;
pub mod dump;
pub mod injection;
pub mod top;
mod watch;

pub use channel::{Channel, open, reopen};
pub use watch::{Watch, WatchOptions};
