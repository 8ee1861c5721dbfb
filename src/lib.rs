//! The extension module of yappi_rs, and the only crate that knows Python.
//!
//! Each module imports only from those after it: `bindings`, `client`, `agent`, `listener`,
//! `pacing`, `background`, `hook`.

mod agent;
mod background;
mod bindings;
#[cfg(can_listen)]
mod client;
mod hook;
#[cfg(can_listen)]
mod listener;
mod pacing;

#[global_allocator]
static ALLOCATOR: yrs_system::memory::Allocator = yrs_system::memory::Allocator;
