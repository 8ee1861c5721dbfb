//! What a process is doing at one moment, from two sources that are read separately.
//!
//! A [`RemoteSnapshot`] comes from the process's memory and the kernel, and works on any Python process.
//! [`Records`] come from the recorders, and exist only while recording is on.

pub mod alerts;
pub mod json;
mod locks;
mod model;
mod sources;
#[cfg(test)]
mod tests;
pub mod text;

pub use model::Dump;
pub use sources::*;
