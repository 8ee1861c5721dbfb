//! Turns one thread's events into sums. It is told the time, and knows nothing of Python.
//!
//! Every call is booked to a [node](tree): one for each call [path](paths) and
//! [strand](open_strand). A call belongs to the strand in which it began. A thread has one running
//! [stack](stack), and parks one for each greenlet that is switched out.
//!
//! [`Recorder`] is declared in `calls`. The files that add to it are `stacks`, `steps`, `plain_steps`,
//! `outliving`, `regions`, `lines`, `waiting`, `blocks`, `spawns`, `latency`, `drawing`, `evidence`,
//! `takeover`, `unfinished`, `read` and `compact`, and the rest are its parts.

mod dense_map;
mod leases;
pub mod ledger;
mod marks;
mod memory;
mod recorder;
mod stack;
mod sums;
mod suspensions;
mod tasks;
#[cfg(test)]
mod tests;
pub mod waits;
pub mod work;

pub use leases::{LeaseId, Leases};
pub use marks::{Capture, Marks, next_serial};
pub use memory::table_bytes;
pub use recorder::calls::Recorder;
pub use recorder::clocked::Clocked;
pub use recorder::regions::Unreported;
pub use recorder::steps::Entry;
pub use recorder::takeover::RunningFrame;
pub use recorder::unfinished::{Absent, OpenCall};
pub use stack::call::{Activation, Callee, StrandId};
pub use stack::evidence::Evidence;
pub use sums::blames::{FreshBlame, Holder};
pub use sums::enclosure::Reader;
pub use sums::open_strand::{Owner, Part};
pub use sums::paths::OVERFLOW;
pub use sums::read::{Detail, Wanted};
pub use sums::shared::Shared;
pub use suspensions::suspension::Progress;
pub use tasks::blocks::Crossing;
pub use waits::explainer::{Interval, Timed, Witness};
