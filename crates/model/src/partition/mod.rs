//! The recorded data of one context under one tag.

pub mod breakdown;
pub mod canonical;
pub mod contention;
pub mod logical_path;
pub mod owner;
pub mod records;
pub mod slowest;
pub mod timeline;
