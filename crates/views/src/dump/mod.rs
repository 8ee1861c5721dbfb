//! What a process is doing at one moment, from two sources that are read apart.
//!
//! A [`RemoteSnapshot`] is what its memory and the kernel show, and can be had of any Python. [`Records`] are
//! what the recorders add while they are on.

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
