//! Who waits for whom. It is told what happens and when, and knows nothing of Python.

mod board;
mod seat;
#[cfg(test)]
mod tests;
mod turns;

pub use board::{Board, SeatId};
pub use seat::{Outcome, PresentWait};
