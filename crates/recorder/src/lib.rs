//! Turns one thread's events into sums, and keeps the sums until they are read. The crate is given its
//! timestamps, and knows nothing of Python. To *book* time is to add it to the sums.
//!
//! A [`Recorder`] owns five parts: the `stack`, the `sums`, `suspensions`, `tasks` and [`waits`]. Work
//! that leaves a recorder goes to the [`ledger`].

pub mod bursts;
mod call;
mod dense_map;
mod event;
mod labels;
pub mod ledger;
mod memory;
mod meter;
mod recorder;
mod stack;
mod subscriptions;
mod sums;
mod suspensions;
mod tasks;
#[cfg(test)]
mod tests;
pub mod waits;
pub mod work;

pub use call::{Activation, Callee, PartitionId};
pub(crate) use call::{Call, Ending, NodeId, NodeRef, PathId, flag};
pub use event::{Event, EventKind};
pub use labels::{Capture, Labels, PathShape, next_serial};
pub use memory::table_bytes;
pub use recorder::{Clocked, Entry, OpenCall, Recorder, RunningFrame, SuspendedWork, Unreported};
pub use stack::{AwaitKind, Verdict};
pub use subscriptions::{SubscriptionId, Subscriptions};
pub use sums::{
    Detail, Holder, OVERFLOW, Owner, PartitionGroup, RawBlame, Reader, Shared, Sums, Wanted,
};
pub use suspensions::Progress;
pub use tasks::{
    Boundary, CallerFrame, Handle, NewOperation, OwnThread, Scheduling, Until, WaitOn,
};
pub use waits::{Interval, Timed, WaitEnd, WaitSource, Waits};
