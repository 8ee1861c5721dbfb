//! Turns each event into operations on the parts.

pub mod calls;
pub mod clocked;
pub mod compact;
pub mod plain_steps;
pub mod regions;
pub mod stacks;
pub mod steps;
pub mod takeover;
pub mod unfinished;
