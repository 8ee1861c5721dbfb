//! The profile-function hook. A thread has one slot for it, which other profilers also want.

mod dispatch;
#[cfg(not(Py_3_12))]
mod lines;
#[cfg(Py_3_12)]
mod since_312;
mod slot;
#[cfg(not(Py_3_12))]
mod until_311;

#[cfg(Py_3_12)]
pub use since_312::{initialize, install, is_displaced, on_entry, remove, take_blocked_lines};
#[cfg(not(Py_3_12))]
pub use {
    lines::take_blocked_lines,
    until_311::{initialize, install, is_displaced, remove},
};
