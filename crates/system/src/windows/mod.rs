//! Windows has no fork and no signals. Where `unix` has an item of the same name, that says what it does.

pub mod blockings;
pub mod cpu_clock;
pub mod files;
mod handles;
pub mod imports;
pub mod processes;
pub mod signals;
pub mod streams;
pub mod termination;
pub mod threads;
