//! How often the calling thread has blocked. Windows does not say, so this only keeps the count for whoever can tell.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static ARE_COUNTED: AtomicBool = AtomicBool::new(false);
thread_local!(static COUNT: Cell<u64> = const { Cell::new(0) });

/// Says whether [`note`] is being called each time that a thread may have blocked.
pub fn set_counted(are_counted: bool) {
    ARE_COUNTED.store(are_counted, Relaxed);
}

pub fn note() {
    COUNT.set(COUNT.get() + 1);
}

pub(crate) fn count() -> Option<u64> {
    ARE_COUNTED.load(Relaxed).then(|| COUNT.get())
}
