//! One word that every event reads, and that is zero unless something rare needs its attention.

use crate::sync::{ALERTS, Ordering};

#[derive(Clone, Copy)]
pub enum Alert {
    /// A thread that does not hold the GIL may be reading the recorders.
    DetachedReader = 1,
    /// Our memory has grown, or has run out.
    Memory = 2,
    /// A thread that is not being recorded has made another wait, and needs its name looked up.
    Unnamed = 4,
}

impl Alert {
    #[inline(always)]
    pub fn is_any_raised() -> bool {
        ALERTS.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub fn is_raised(self) -> bool {
        ALERTS.load(Ordering::Acquire) & self as u8 != 0
    }

    pub fn raise(self) {
        ALERTS.fetch_or(self as u8, Ordering::SeqCst);
    }

    pub fn lower(self) {
        ALERTS.fetch_and(!(self as u8), Ordering::SeqCst);
    }
}
