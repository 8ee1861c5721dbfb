//! The recorded data of one context under one tag.

pub mod branch;
pub mod canonical;
pub mod contention;
pub mod owner;
pub mod slowest;
pub mod strand;
pub mod timeline;
