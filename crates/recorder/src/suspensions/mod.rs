//! Generators, coroutines and regions between two steps.

mod chain;
mod store;
mod suspension;

pub use store::Suspensions;
pub use suspension::{Progress, SuspendedLine, Suspension};
