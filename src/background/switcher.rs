//! The one helper that enters Python, to switch recording. Forks and Python's exit must keep it out.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;

use super::helpers::{self, Helpers};
use crate::hook::control::leave_this_thread_out;
use crate::hook::cpython::own_state;

const RUNNING: u32 = 1;
/// Python is about to finalize, after which no thread may attach.
const CLOSED: u32 = 2;
/// The remaining bits count, in this unit, the threads between [`Switcher::hold`] and [`Switcher::release`].
const HOLD: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Done,
    /// The helper is running already, or is being kept out.
    Later,
    /// The system would not give us a thread.
    Refused,
}

#[derive(Default)]
pub struct Switcher(AtomicU32);

impl Switcher {
    #[cfg(can_listen)]
    pub fn is_open(&self) -> bool {
        self.0.load(SeqCst) & CLOSED == 0
    }

    pub fn is_running(&self) -> bool {
        self.0.load(SeqCst) & RUNNING != 0
    }

    /// Runs `work` on the helper, from where it may call [`Self::in_python`].
    pub fn start(
        &'static self,
        helpers: &'static Helpers,
        work: impl FnOnce() + Send + 'static,
    ) -> Start {
        if self.0.compare_exchange(0, RUNNING, SeqCst, SeqCst).is_err() {
            return Start::Later;
        }
        let run = || {
            leave_this_thread_out();
            work();
            self.0.fetch_and(!RUNNING, SeqCst);
        };
        if helpers.start(run) {
            return Start::Done;
        }
        self.0.fetch_and(!RUNNING, SeqCst);
        Start::Refused
    }

    /// `None` if a fork or Python's exit has come first, as either may during the wait for the GIL.
    pub fn in_python<R>(&self, work: impl FnOnce(Python<'_>) -> R) -> Option<R> {
        let (is_allowed, mut result) = (|| self.0.load(SeqCst) == RUNNING, None);
        if is_allowed() {
            own_state::attach(drop, |py| result = is_allowed().then(|| work(py)));
        }
        result
    }

    /// For work that needs the helper gone, which cannot go while the caller has the GIL.
    pub(super) fn without(&self, py: Python<'_>, work: impl FnOnce()) {
        if self.hold() {
            py.detach(|| self.wait());
        }
        work();
        self.release();
    }

    /// The helper does not start until [`Self::release`]. Returns whether it is running.
    pub(super) fn hold(&self) -> bool {
        self.0.fetch_add(HOLD, SeqCst) & RUNNING != 0
    }

    pub(super) fn release(&self) {
        // There was no hold in a forked child, or if the background thread was first needed in the middle of a fork.
        let _ = self.0.fetch_update(SeqCst, SeqCst, |state| state.checked_sub(HOLD));
    }

    /// Call detached.
    pub fn wait(&self) {
        helpers::wait_until(helpers::TIMEOUT, || !self.is_running());
    }

    /// Call detached. Once this returns, no thread of ours is about to attach.
    pub(super) fn close(&self) {
        self.0.fetch_or(CLOSED, SeqCst);
        helpers::wait_until(Duration::from_secs(2), || !self.is_running());
    }
}
