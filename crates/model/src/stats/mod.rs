//! Rows and trees, computed from a profile.

pub mod groups;
pub mod lines;
pub mod operations;
pub mod packages;
pub mod rows;
pub mod sample_weights;
pub mod shapes;
pub mod tree;
pub mod waits;
