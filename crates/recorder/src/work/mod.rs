//! Follows work across tasks, pools and threads, and finds its critical path. It is told the time.
//!
//! A [`Work`] is one task, job, thread or greenlet. Its elapsed time is cut into *pieces*, each on one
//! [logical path](logical paths). Work that another has started keeps its pieces in a [history], and hands that to
//! its starter's [family] as it ends. There the starter's waits are filled with the histories of the work
//! that it waited for.

mod children;
mod covered;
mod history;
mod logical_paths;
mod stall;
mod unit;

pub use children::{Kind, Spawn};
pub use history::Segment;
pub use logical_paths::{LogicalPathId, LogicalPathRef, LogicalPaths, Waiting};
pub use stall::Step;
pub use unit::{LatencySink, Work};
