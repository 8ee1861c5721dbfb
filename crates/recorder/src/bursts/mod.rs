//! Decides when to record under a budget, and which requests. It is told the time, and switches nothing itself.
//!
//! A request is chosen as it begins, by what is known of the earlier ones alone, and a burst lasts until the chosen
//! requests have ended. So a request's length has no bearing on whether it is recorded.

mod controller;
mod funds;
mod routes;
#[cfg(test)]
mod tests;

pub use controller::{Controller, Origin, Ticket};
pub use funds::Usage;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;
