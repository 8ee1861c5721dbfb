//! A lock that its owners take with a plain store, and that one rare reader pays for.
//!
//! Something else, such as the GIL, must keep the owners from each other. An owner sets its flag and then reads the alerts.
//! The reader raises [`Alert::DetachedReader`], puts a barrier on every thread, and only then reads the owners' flag. So at
//! least one of the two sees the other. While the alert is up, both use full fences.
//!
//! Where nothing keeps the owners apart, everyone uses [`BiasedLock::try_take`], and it is a spin lock.

use crate::alert::Alert;
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicBool, fence, light_fence};

#[derive(Default)]
#[repr(C)]
pub struct BiasedLock {
    is_taken: AtomicBool,
    has_reader: AtomicBool,
}

impl BiasedLock {
    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        self.is_taken.load(Relaxed)
    }

    /// Sets the owners' flag. `false` means that an alert is up, and the lock is then held only after [`Self::give_way`].
    #[must_use]
    #[inline(always)]
    pub fn take_as_owner(&self) -> bool {
        self.is_taken.store(true, Relaxed);
        light_fence();
        !Alert::is_any_raised()
    }

    /// Lets any reader finish. `wait_until` returns once its argument gives `true`.
    pub fn give_way(&self, wait_until: impl Fn(&dyn Fn() -> bool)) {
        fence(SeqCst);
        while self.has_reader.load(Acquire) {
            self.is_taken.store(false, Release);
            wait_until(&|| !self.has_reader.load(Relaxed));
            self.is_taken.store(true, Relaxed);
            fence(SeqCst);
        }
    }

    #[inline(always)]
    pub fn try_take(&self) -> bool {
        !self.is_taken.swap(true, Acquire)
    }

    #[inline(always)]
    pub fn release(&self) {
        self.is_taken.store(false, Release);
    }

    /// Call after raising the alert, and the barrier. `None` if there is a reader already.
    pub fn announce_reader(&self) -> Option<Reader<'_>> {
        let reader = (!self.has_reader.swap(true, SeqCst)).then(|| Reader(self));
        fence(SeqCst);
        reader
    }
}

/// Keeps the owners waiting in [`BiasedLock::give_way`] until it is dropped.
pub struct Reader<'a>(&'a BiasedLock);

impl Reader<'_> {
    /// Once this has given `true`, the reader has the lock.
    pub fn may_enter(&self) -> bool {
        !self.0.is_taken.load(Acquire)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.0.has_reader.store(false, Release);
    }
}
