//! Windows has no fork, and ends a process without telling it. See `unix` for what each item does.

pub mod blockings;
pub mod cpu_clock;
pub mod files;
pub mod imports;
pub mod processes;
pub mod signals;
pub mod streams;
pub mod threads;
