//! The part of `yrs run` that lives in each profiled process, and saves it however it ends.
//!
//! It runs no Python code of its own and needs no GIL. It relies on nothing that the program can
//! change: every path is absolute and was chosen before the run, and its threads have their own
//! descriptors. Each file imports only from those after it:
//!
//! ```text
//! intercepts  the builtins that end, replace or copy a process
//! signalling  the builtins through which a process signals itself
//! terminating those through which it terminates one, on Windows
//! arguments   what those builtins were given
//! spawning    what becomes of the programs that a process starts
//! lifecycle   beginning, forks and the normal exit
//! saver       has the background thread save, and handles fatal signals
//! results     what is saved where, and what is reported
//! spool       how the processes of a run find each other
//! ending      holds the program still, between a fatal signal and its death
//! notices     the summary and the notices
//! command     what a command line will start
//! plan        what was asked for
//! ```

mod arguments;
mod command;
mod ending;
mod intercepts;
mod lifecycle;
mod notices;
mod plan;
mod results;
mod retention;
mod saver;
#[cfg(can_listen)]
mod signalling;
mod spawning;
mod spool;
#[cfg(windows)]
mod terminating;

pub use intercepts::install;
pub use lifecycle::{Arrival, at_python_exit, begin};
pub use plan::{Output, Plan};
