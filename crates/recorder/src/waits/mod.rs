//! Why each thread waited, and for whom. It is told what happens and when.

mod board;
mod booking;
mod explainer;
mod intervals;
mod seat;
#[cfg(test)]
mod tests;
mod turns;

pub use board::{Board, SeatId};
pub use booking::Waits;
pub use explainer::{Interval, Timed, Witness};
pub use intervals::Reading;
pub use seat::{Outcome, PresentWait};
