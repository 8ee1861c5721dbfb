//! Keeps our failures out of the program, and remembers that there was one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static FAILED: AtomicBool = AtomicBool::new(false);

/// Runs code that the interpreter called directly, and that must not unwind into it.
#[inline(always)]
pub fn contain(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        note_failure();
    }
}

pub fn note_failure() {
    FAILED.store(true, Relaxed);
}

/// Whether anything has failed since the last call.
pub fn take_failure() -> bool {
    FAILED.load(Relaxed) && FAILED.swap(false, Relaxed)
}
