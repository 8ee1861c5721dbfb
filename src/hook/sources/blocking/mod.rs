//! Times the interpreter's own blocking calls, by rebinding its imports of them.
//!
//! A wrapper runs detached, so it may not touch the recorder. It notes the wait in the wait registry, from
//! which the recorder takes it at the thread's next reading of the clock.

#[cfg(can_time_waits)]
mod binding;
#[cfg(can_time_waits)]
#[cfg_attr(unix, path = "posix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
#[cfg(can_time_waits)]
mod wrappers;

pub use binding::{bind, failure, initialize, unbind};

#[cfg(can_listen)]
pub use wrappers::watch;

#[cfg(not(can_time_waits))]
mod binding {
    pub fn initialize(_py: pyo3::Python<'_>) {}
    pub fn bind() {}
    pub fn unbind() {}

    pub fn failure() -> Option<&'static str> {
        Some("they need Linux with glibc, or Windows and a Python with the GIL")
    }
}
