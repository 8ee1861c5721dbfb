//! What the bindings ask for: starting, stopping, labelling and reading.

mod blocks;
pub mod budget;
pub mod calibration;
pub mod captures;
pub mod command;
#[cfg(can_listen)]
pub mod dumping;
pub mod health;
pub mod labels;
mod lifecycle;
pub mod reading;
#[cfg(can_listen)]
pub mod remote;
pub mod requests;
pub mod settings;
pub mod subscriptions;

pub use super::attribution::threads::leave_out as leave_this_thread_out;
