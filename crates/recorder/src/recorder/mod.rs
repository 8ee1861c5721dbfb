//! Turns each event into operations on the recorder's parts. Each file calls only those after it:
//!
//! ```text
//! clocked     reads the clock for each event, and buffers it
//! batch       applies buffered events
//! await_chain a task that suspends or resumes as a whole
//! unfinished  questions about open calls
//! takeover    a subscription that begins while calls are open
//! switching   greenlets, and pausing
//! settling    before and after a reading
//! steps       generators and coroutines
//! regions     named stretches of a function
//! calls       the recorder itself, and ordinary calls
//! ```

mod await_chain;
mod batch;
mod calls;
mod clocked;
mod regions;
mod settling;
mod steps;
mod switching;
mod takeover;
mod unfinished;

pub use calls::Recorder;
pub use clocked::Clocked;
pub use regions::Unreported;
pub use steps::Entry;
pub use takeover::RunningFrame;
pub use unfinished::{OpenCall, SuspendedWork};
