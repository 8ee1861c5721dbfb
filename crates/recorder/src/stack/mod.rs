//! The calls that are open, on the running stack and on those of parked greenlets.

mod evidence;
mod lines;
mod locate;
mod mirror;
mod open_calls;
mod parked;
mod running;

pub use evidence::Evidence;
pub use mirror::Mirror;
pub use open_calls::{LineCursor, Stack};
pub use parked::{Parked, ParkedStacks};
pub use running::{Away, Running, WorkId};
