//! What a profile says about the runs that it came from, and what they lack.

pub mod command_line;
pub mod gaps;
pub mod partial;
pub mod record;
