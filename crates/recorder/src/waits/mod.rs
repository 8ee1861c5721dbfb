//! Why each thread waited, and for whom. The caller supplies the events and their timestamps.

mod booking;
mod classifier;
mod intervals;
mod registry;
#[cfg(test)]
mod tests;
mod wait_state;

pub use booking::{GapPart, GapParts, Waits};
pub use classifier::{Interval, Timed, WaitEnd, WaitSource};
pub use intervals::Reading;
pub use registry::{WaitRegistry, WaitStateId};
pub use wait_state::{Outcome, PresentWait};
