//! Generators and coroutines between two steps.

pub mod outliving;
pub mod suspension;
