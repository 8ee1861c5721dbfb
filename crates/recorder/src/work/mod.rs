//! Follows work across tasks, pools and threads, and finds its critical path, from given timestamps.
//!
//! A [`Work`] is one task, job, thread or greenlet. Its elapsed time is cut into [`Segment`]s, each of one
//! [`Activity`], which it keeps in a `History`. As it wakes other work, or ends, it hands out a [`Wake`] with a copy
//! of that history, and the waiter fills its wait from there. So each history is already a critical path, and
//! following one edge follows them all.

mod children;
mod covered;
mod generations;
mod history;
mod logical_paths;
mod operations;
mod router;
mod stall;
mod unit;
mod waiting;
mod wake;
mod wakeups;

pub use children::Spawn;
pub(crate) use generations::Generations;
pub use history::{Activity, Segment};
pub use logical_paths::{LogicalPathId, LogicalPathRef, LogicalPaths};
pub use operations::{OpenOperation, Operation, OperationsByObject};
pub use router::{Booking, Sink, Target};
pub use stall::{RecentStalls, Step};
pub use unit::Work;
pub use waiting::WorkWait;
pub use wake::{Kind, Wake, Waker};
pub use wakeups::{Callback, Demand, Interest, Wakeups, Woken};
