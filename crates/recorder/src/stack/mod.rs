//! The calls that are open.

pub mod call;
pub mod evidence;
pub mod lines;
pub mod mirror;
pub mod open_calls;
pub mod running;
