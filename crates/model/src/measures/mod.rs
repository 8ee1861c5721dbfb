//! What is measured, and how its values are stored and summed.

pub mod cause;
pub mod histogram;
pub mod measure;
pub mod sparse;
pub mod totals;
pub mod values;
