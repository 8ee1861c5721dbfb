//! Linux, and what other Unix systems have of the same.

pub mod files;
pub mod freezing;
pub mod guarding;
pub mod processes;
pub mod signals;
pub mod streams;
pub mod threads;
mod timers;
