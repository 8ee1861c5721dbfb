//! The lock round a thread's recording, which that thread takes at every event.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::Python;

/// With a GIL this is a flag against re-entry. Without one it is a lock that only a reader ever
/// contends for.
#[repr(C, align(128))] // Two busy threads must never share a cache line.
pub struct Exclusive<T> {
    busy: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `Guard`, and `lock` hands out one at a time.
unsafe impl<T: Send> Sync for Exclusive<T> {}

pub struct Guard<'a, T>(&'a Exclusive<T>);

impl<T> Exclusive<T> {
    pub const fn new(value: T) -> Self {
        Self { busy: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// The GIL, which the token proves is held, makes the test and the set one step.
    #[cfg(not(Py_GIL_DISABLED))]
    #[inline(always)]
    pub fn lock(&self, _attached: Python<'_>) -> Guard<'_, T> {
        assert!(!self.busy.load(Ordering::Relaxed), "the profiler was re-entered");
        self.busy.store(true, Ordering::Relaxed);
        Guard(self)
    }

    #[cfg(Py_GIL_DISABLED)]
    #[inline(always)]
    pub fn lock(&self, _attached: Python<'_>) -> Guard<'_, T> {
        if self.busy.swap(true, Ordering::Acquire) {
            self.wait();
        }
        Guard(self)
    }

    #[cfg(Py_GIL_DISABLED)]
    #[cold]
    fn wait(&self) {
        let backoff = crossbeam::utils::Backoff::new();
        while self.busy.load(Ordering::Relaxed) || self.busy.swap(true, Ordering::Acquire) {
            backoff.snooze();
        }
    }
}

impl<T> Drop for Exclusive<T> {
    fn drop(&mut self) {
        // `Recent` locks a cell without holding a count of its own, and relies on this.
        if *self.busy.get_mut() {
            std::process::abort();
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed uniquely.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(false, Ordering::Release);
    }
}
