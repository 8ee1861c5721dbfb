//! Follows work across tasks, pools and threads, and finds its critical path, from given timestamps.
//!
//! A [`Work`] is one task, job, thread or greenlet. Its elapsed time is cut into [`Segment`]s, each on one
//! logical path. Work that another has started keeps its segments in a `History`, and hands that to its
//! starter's `Children` as it ends. There the starter's waits are filled with the histories of the work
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
