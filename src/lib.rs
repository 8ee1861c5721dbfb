//! The core of yappi_rs. Data flows one way:
//!
//! ```text
//! hook -> recorder -> ledger -> profile -> format | table | export
//!  ^ clock                        ^-- format (load), merge, select
//! ```
//!
//! Only `hook`, `listener`, `agent`, `client` and `bindings` know about Python.

pub mod alert;
#[allow(unsafe_code)]
pub mod clock;
pub mod dump;
pub mod error;
pub mod export;
pub mod findings;
pub mod format;
pub mod ledger;
#[allow(unsafe_code)]
pub mod memory;
pub mod profile;
pub mod recorder;
pub mod table;
pub mod text;
pub mod units;
pub mod waits;
pub mod work;

#[cfg(feature = "python")]
mod agent;
#[cfg(feature = "python")]
mod bindings;
#[cfg(all(feature = "python", can_listen))]
mod client;
#[cfg(feature = "python")]
mod hook;
#[cfg(all(feature = "python", can_listen))]
mod listener;
#[allow(unsafe_code)]
pub mod system;

#[cfg(feature = "python")]
#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;
