//! Times the interpreter's own blocking calls, by rebinding its imports of them.
//!
//! A wrapper runs detached, so it may not touch the recorder. It notes the wait in the wait registry, from
//! which the recorder takes it at the thread's next reading of the clock.

#[cfg(can_rebind)]
mod binding;
#[cfg(can_rebind)]
mod posix;
#[cfg(can_rebind)]
mod wrappers;

pub use binding::{bind, failure, initialize, unbind};

#[cfg(can_rebind)]
pub use wrappers::watch;

#[cfg(not(can_rebind))]
mod binding {
    pub fn initialize() {}
    pub fn bind() {}
    pub fn unbind() {}

    pub fn failure() -> Option<&'static str> {
        Some("they need 64-bit Linux with glibc")
    }
}
