//! Lets a thread that is not attached to the interpreter read the recorders.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use pyo3::Python;
use yrs_model::{Error, Result};
use yrs_system::alert::Alert;
use yrs_system::clock::Instant;
use yrs_system::{barrier, threads};

use super::fork::AloneInChild;

/// Where the system has no barrier, the alert stays up and every event pays for a fence.
static IS_ALERT_PERMANENT: AtomicBool = AtomicBool::new(false);
static IS_TAKEN: AtomicBool = AtomicBool::new(true);
/// The system's id of the thread whose cell the detached reader is waiting for.
static AWAITED: AtomicU64 = AtomicU64::new(NOBODY);
/// The system's id of a thread that will never run again, and so will never unlock its cell.
static STOPPED: AtomicU64 = AtomicU64::new(NOBODY);
const NOBODY: u64 = u64::MAX;
/// How long one detached reader waits for another to finish.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Proof that every thread now checks for a detached reader when it locks a cell. At most one exists.
pub struct DetachedReader(());

impl DetachedReader {
    /// Call before the first reader is acquired. Holding the GIL, the caller knows that no event is under way.
    pub fn allow(_attached: Python<'_>) {
        static IS_ALLOWED: AtomicBool = AtomicBool::new(false);
        if IS_ALLOWED.swap(true, SeqCst) {
            return;
        }
        if cfg!(not(Py_GIL_DISABLED)) && !barrier::on_every_thread() {
            IS_ALERT_PERMANENT.store(true, SeqCst);
            Alert::DetachedReader.raise();
        }
        IS_TAKEN.store(false, SeqCst);
    }

    /// Waits for any other reader to finish, up to a timeout.
    pub fn acquire() -> Result<Self> {
        let began = Instant::now();
        while IS_TAKEN.swap(true, SeqCst) {
            if began.elapsed() > TIMEOUT {
                let message = "a save or another client is reading the recorders";
                return Err(Error::Usage(message.into()));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        if cfg!(not(Py_GIL_DISABLED)) && !IS_ALERT_PERMANENT.load(SeqCst) {
            Alert::DetachedReader.raise();
            if !barrier::on_every_thread() {
                // The program has since forbidden the call. No processor holds a store this long.
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(Self(()))
    }

    /// Whether the calling thread is keeping the detached reader out of a cell. Signal-safe.
    pub fn awaits_caller() -> bool {
        AWAITED.load(SeqCst) == u64::from(threads::id())
    }

    /// The calling thread has crashed or is exiting, perhaps in the middle of an event. Signal-safe.
    pub fn note_caller_stopped() {
        STOPPED.store(u64::from(threads::id()), SeqCst);
    }

    /// Whether the awaited cell belongs to a thread that will never unlock it.
    pub fn awaits_stopped_thread(&self) -> bool {
        let stopped = STOPPED.load(SeqCst);
        stopped != NOBODY && stopped == AWAITED.load(SeqCst)
    }

    /// Releases a reader that the parent had at the fork: its thread does not exist in the child.
    pub fn forget_inherited(_alone: &AloneInChild) {
        drop(Self(()));
    }
}

impl Drop for DetachedReader {
    fn drop(&mut self) {
        AWAITED.store(NOBODY, SeqCst);
        if !IS_ALERT_PERMANENT.load(SeqCst) {
            Alert::DetachedReader.lower();
        }
        IS_TAKEN.store(false, SeqCst);
    }
}

/// The right to lock another thread's cell.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    Attached(Python<'a>),
    Detached(&'a DetachedReader),
}

impl Access<'_> {
    /// Publishes whose cell a detached reader is waiting for, by the system's thread id.
    pub fn set_awaited(self, thread: Option<u64>) {
        if let Self::Detached(_) = self {
            AWAITED.store(thread.unwrap_or(NOBODY), SeqCst);
        }
    }
}
