//! Windows has no signals that can be caught from outside.

pub use crate::signal_types::{Interrupted, Kind, Signal};

pub fn is_any_pending() -> bool {
    false
}

impl Signal {
    pub fn numbered(_number: std::ffi::c_int) -> Option<Self> {
        None
    }

    pub fn send_again_after(self, _delay: std::time::Duration) {}

    pub fn die(self) -> ! {
        super::processes::exit_at_once(128 + self.number)
    }
}
