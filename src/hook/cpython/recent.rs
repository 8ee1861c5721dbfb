//! The quickest way from a thread's state to its cell.

use std::cell::Cell;
use std::sync::Arc;

use super::cell::{Alerted, Exclusive};
use super::fork::AloneInChild;
use super::state::State;

/// The cell of the thread that had the latest event. With a GIL one of these serves all threads,
/// which is faster than a thread-local and notices threads taking turns. Without, each needs its own.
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

    /// Locks the calling thread's cell, if this has it.
    #[inline(always)]
    pub fn lock<R>(&self, state: State<'_>, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        if self.state_id.get() != state.id() {
            return None;
        }
        // SAFETY: we hold a count until `set` is next called, and a locked cell refuses to be freed.
        let cell = unsafe { &*self.cell.get() };
        work(&mut cell.lock(state.py))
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
