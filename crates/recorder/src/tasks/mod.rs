//! Tasks, jobs and threads: who started them, and where their elapsed time goes.

mod blocks;
mod latency;
mod spawns;
mod tracker;

pub use blocks::Boundary;
pub use spawns::CodeFrame;
pub use tracker::{TaskTracker, Tasks};
