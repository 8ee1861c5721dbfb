//! Who waits for whom. It is told what happens and when, and knows nothing of Python.

mod board;
pub(crate) mod explainer;
mod intervals;
mod seat;
#[cfg(test)]
mod tests;
mod turns;
mod waiting;

pub use board::{Board, SeatId};
pub use intervals::Reading;
pub use seat::{Outcome, PresentWait};
