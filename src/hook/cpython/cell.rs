//! The lock round a thread's recording, which that thread takes at every event, and a cache that finds it.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::utils::Backoff;
use pyo3::Python;
use yrs_system::alert::Alert;
use yrs_system::biased_lock::BiasedLock;
use yrs_system::clock::Instant;
#[cfg(Py_3_12)]
use yrs_system::{cold_false, cold_path};

use super::detached_reader::Access;
use super::fork::AloneInChild;
use super::state::State;

/// How long a detached reader waits for a cell, whose thread may be in a signal handler that never returns.
const TIMEOUT: Duration = Duration::from_secs(2);

/// With a GIL, attached threads cannot contend, so they are the lock's owners, and a
/// [`DetachedReader`](super::DetachedReader) is its reader. Without a GIL it is a spin lock, which only a reader ever contends for.
#[repr(C, align(128))] // Two busy threads must never share a cache line.
pub struct Exclusive<T> {
    lock: BiasedLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `Guard` or a visit, and there is one at a time.
unsafe impl<T: Send> Sync for Exclusive<T> {}

pub struct Guard<'a, T>(&'a Exclusive<T>);

/// The value in a cell. It is told of a raised alert as the cell is locked, at no further cost to an event.
pub trait Alerted {
    fn on_alert(&mut self);
}

impl<T: Alerted> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self { lock: BiasedLock::default(), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self, _attached: Python<'_>) -> Guard<'_, T> {
        let is_calm = if cfg!(Py_GIL_DISABLED) {
            if !self.lock.try_take() {
                wait_until(|| self.try_take(), Duration::MAX);
            }
            !Alert::is_any_raised()
        } else {
            // The GIL, which the token proves is held, makes the test and the taking one step.
            assert!(!self.lock.is_taken(), "the profiler was re-entered");
            self.lock.take_as_owner()
        };
        let mut guard = Guard(self);
        if !is_calm {
            guard.handle_alert();
        }
        guard
    }

    /// `None` where [`Self::lock`] would wait, or would handle an alert.
    #[cfg(Py_3_12)]
    #[inline(always)]
    fn try_lock(&self, _attached: Python<'_>) -> Option<Guard<'_, T>> {
        let is_busy = match cfg!(Py_GIL_DISABLED) {
            true => !self.lock.try_take(),
            false => self.lock.is_taken(),
        };
        if is_busy {
            cold_path();
            return None;
        }
        let is_calm = self.lock.take_as_owner();
        let guard = Guard(self);
        if !is_calm {
            cold_path();
            return None;
        }
        Some(guard)
    }

    fn try_take(&self) -> bool {
        !self.lock.is_taken() && self.lock.try_take()
    }

    /// `None` if a detached reader gave up waiting for the cell.
    pub fn visit<R>(&self, access: Access<'_>, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let reader = match access {
            Access::Attached(py) => return Some(work(&mut self.lock(py))),
            Access::Detached(reader) => reader,
        };
        let announced = self.lock.announce_reader().expect("the profiler was re-entered");
        let mut is_free = false;
        let try_to_enter = || {
            is_free = match cfg!(Py_GIL_DISABLED) {
                true => self.try_take(),
                false => announced.may_enter(),
            };
            is_free || reader.awaits_stopped_thread()
        };
        wait_until(try_to_enter, TIMEOUT);
        if cfg!(Py_GIL_DISABLED) {
            return is_free.then(|| work(&mut Guard(self)));
        }
        // SAFETY: no guard is in use, and whoever makes one waits in `handle_alert` until we leave.
        is_free.then(|| work(unsafe { &mut *self.value.get() }))
    }
}

impl<T: Alerted> Guard<'_, T> {
    /// Called before the value is touched, since a detached reader may be using it.
    #[cold]
    #[inline(never)]
    fn handle_alert(&mut self) {
        if cfg!(not(Py_GIL_DISABLED)) {
            self.0.lock.give_way(|is_done| wait_until(is_done, Duration::MAX));
        }
        self.on_alert();
    }
}

/// A long wait sleeps, so that a thread which watches for stalls sees this one as blocked.
#[cold]
fn wait_until(mut is_done: impl FnMut() -> bool, timeout: Duration) {
    let (backoff, began) = (Backoff::new(), Instant::now());
    while !is_done() {
        match backoff.is_completed() {
            false => backoff.snooze(),
            true if began.elapsed() > timeout => return,
            true => std::thread::sleep(Duration::from_micros(300)),
        }
    }
}

impl<T> Drop for Exclusive<T> {
    fn drop(&mut self) {
        // `Recent` locks a cell without holding a count of its own, and relies on this.
        if self.lock.is_taken() {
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
        self.0.lock.release();
    }
}

/// Caches the cell of the thread that had the latest event. With a GIL one cache serves all threads, which is
/// faster than a thread-local and also detects thread switches. Without a GIL each thread needs its own.
pub struct Recent<T> {
    /// State ids start at one, so zero matches none.
    state_id: Cell<u64>,
    /// A counted reference, unless the id is zero.
    cell: Cell<*const Exclusive<T>>,
}

#[cfg(not(Py_GIL_DISABLED))]
// SAFETY: every method needs proof that the caller holds the GIL, or is the only thread.
unsafe impl<T: Send> Sync for Recent<T> {}

impl<T: Alerted> Recent<T> {
    pub const fn empty() -> Self {
        Self { state_id: Cell::new(0), cell: Cell::new(std::ptr::null()) }
    }

    pub fn is_for(&self, _attached: State<'_>, state_id: u64) -> bool {
        self.state_id.get() == state_id
    }

    /// Locks the calling thread's cell, if that is the cached one.
    #[inline(always)]
    pub fn lock<R>(&self, state: State<'_>, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        if self.state_id.get() != state.id() {
            return None;
        }
        // SAFETY: we hold a count until `set` is next called, and a locked cell refuses to be freed.
        let cell = unsafe { &*self.cell.get() };
        work(&mut cell.lock(state.py))
    }

    /// As [`Self::lock`], but gives `false` at once if the cell is busy or an alert is raised.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn try_lock(&self, state: State<'_>, work: impl FnOnce(&mut T) -> bool) -> bool {
        if self.state_id.get() != state.id() {
            return cold_false();
        }
        // SAFETY: as for `lock`.
        let cell = unsafe { &*self.cell.get() };
        let Some(mut guard) = cell.try_lock(state.py) else { return cold_false() };
        work(&mut guard)
    }

    pub fn set(&self, state: State<'_>, cell: Option<&Arc<Exclusive<T>>>) {
        let old = self.cell.replace(cell.cloned().map_or(std::ptr::null(), Arc::into_raw));
        if self.state_id.replace(cell.map_or(0, |_| state.id())) != 0 {
            // SAFETY: we owned this count.
            drop(unsafe { Arc::from_raw(old) });
        }
    }

    /// The cell may be locked by a thread that no longer exists, so it is never touched again.
    pub fn abandon(&self, _alone: &AloneInChild) {
        self.state_id.set(0);
    }
}
