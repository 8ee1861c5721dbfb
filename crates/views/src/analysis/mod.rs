//! Queries and comparisons, answered as rows for every view to show.

pub mod diff;
pub mod gate;
pub mod operations;
pub mod query;
pub mod sheet;
