//! Tasks, jobs and threads: who started them, who wakes them, and where their elapsed time goes.

mod awaiting;
mod blocked;
mod blocks;
mod completions;
mod latency;
mod operations;
mod spawns;
mod stalls;
mod stepping;
mod stretches;
mod tracker;
mod waking;

pub use blocks::Boundary;
pub use operations::NewOperation;
pub use spawns::CodeFrame;
pub use stretches::Until;
pub use tracker::{OwnThread, TaskTracker, Tasks};
pub use waking::{CallerFrame, Handle, Scheduling, WaitOn};
