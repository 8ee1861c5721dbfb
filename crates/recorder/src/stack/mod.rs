//! The calls that are open, on the running stack and on those of parked greenlets.

mod brief;
mod lines;
mod locate;
mod open_calls;
mod parked;
mod recursion;
mod running;
mod verdict;

pub use brief::BriefCalls;
pub use open_calls::{LineCursor, Stack};
pub use parked::{Parked, ParkedStacks};
pub use recursion::RecursionIndex;
pub use running::{Announced, AwaitKind, OpenWait, Running, WorkId};
pub use verdict::Verdict;
