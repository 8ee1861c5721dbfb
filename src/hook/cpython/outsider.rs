//! Lets a thread that is not attached to the interpreter read the recorders.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use pyo3::Python;

use super::fork::AloneInChild;
use crate::alert::Alert;
use crate::system::barrier;

/// Where the system has no barrier, the alert stays up and every event pays for a fence.
static IS_ALERT_PERMANENT: AtomicBool = AtomicBool::new(false);
static IS_TAKEN: AtomicBool = AtomicBool::new(true);

/// Proof that every thread now looks out for a visitor when it locks a cell. There is one at most.
pub struct Outsider(());

impl Outsider {
    /// Call once, before any arrives. Holding the GIL, the caller knows that no event is under way.
    pub fn allow(_attached: Python<'_>) {
        if cfg!(not(Py_GIL_DISABLED)) && !barrier::on_every_thread() {
            IS_ALERT_PERMANENT.store(true, SeqCst);
            Alert::Outsider.raise();
        }
        IS_TAKEN.store(false, SeqCst);
    }

    pub fn arrive() -> Option<Self> {
        if IS_TAKEN.swap(true, SeqCst) {
            return None;
        }
        if cfg!(not(Py_GIL_DISABLED)) && !IS_ALERT_PERMANENT.load(SeqCst) {
            Alert::Outsider.raise();
            if !barrier::on_every_thread() {
                // The program has since forbidden the call. No processor holds a store this long.
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Some(Self(()))
    }

    /// One that was in the parent is not in the child.
    pub fn forget_inherited(_alone: &AloneInChild) {
        drop(Self(()));
    }
}

impl Drop for Outsider {
    fn drop(&mut self) {
        if !IS_ALERT_PERMANENT.load(SeqCst) {
            Alert::Outsider.lower();
        }
        IS_TAKEN.store(false, SeqCst);
    }
}

/// The right to lock another thread's cell.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    Attached(Python<'a>),
    Outside(&'a Outsider),
}

impl<'py> From<Python<'py>> for Access<'py> {
    fn from(py: Python<'py>) -> Self {
        Self::Attached(py)
    }
}
