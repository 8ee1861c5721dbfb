//! Tasks, jobs and threads: who started them, and where their elapsed time goes.

pub mod blocks;
pub mod drawing;
pub mod latency;
pub mod spawns;
