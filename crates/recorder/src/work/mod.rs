//! Follows work across tasks, pools and threads, and finds its critical path. It is told the time.
//!
//! A [`Work`] is one task, job, thread or greenlet. Its elapsed time is cut into *pieces*, each on one
//! [branch](branches). Work that another has started keeps its pieces in a [trail], and hands that to
//! its starter's [family] as it ends. There the starter's waits are filled with the trails of the work
//! that it waited for.

mod branches;
mod covered;
mod family;
mod outlet;
mod stall;
mod trail;
mod unit;

pub use branches::{BranchId, BranchRef, Branches, Waiting};
pub use family::{Kind, Spawn};
pub use outlet::Books;
pub use stall::Step;
pub use trail::Piece;
pub use unit::Work;
