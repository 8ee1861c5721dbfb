//! The call tree and the partitions, where time and counts are added up.

pub mod absorbed;
pub mod blames;
pub mod budget;
pub mod common;
pub mod enclosure;
pub mod notes;
pub mod open_strand;
pub mod paths;
pub mod rare;
pub mod read;
pub mod shared;
pub mod split;
pub mod timelines;
pub mod tree;
