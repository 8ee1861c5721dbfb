//! What the bindings ask for: starting, stopping, marking and reading.

mod blocks;
pub mod captures;
pub mod command;
#[cfg(can_listen)]
pub mod dumping;
#[cfg(can_listen)]
pub mod guests;
pub mod health;
pub mod leases;
mod lifecycle;
mod light;
pub mod marks;
pub mod reading;
pub mod rehearsal;
pub mod settings;
