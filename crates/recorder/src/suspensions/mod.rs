//! Generators, coroutines and regions between two steps.

mod chain;
mod parked_task;
mod store;
mod suspension;

pub use parked_task::ParkedTask;
pub use store::Suspensions;
pub use suspension::{Progress, SuspendedLine, Suspension};
