//! Operations that make a new profile from others.

pub mod idle;
pub mod light;
pub mod logical;
pub mod merge;
pub mod naming;
pub mod overhead;
mod sample;
pub mod select;
pub mod test_run;
