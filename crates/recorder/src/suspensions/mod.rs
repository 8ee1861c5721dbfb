//! Generators, coroutines and regions between two steps.

mod parked_task;
mod recursive_awaits;
mod store;
mod suspension;

pub use parked_task::ParkedTask;
pub use store::Suspensions;
pub use suspension::{Progress, SuspendedLine, Suspension};
