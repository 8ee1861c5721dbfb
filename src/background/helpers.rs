//! Short-lived threads, for work that would hold the background thread up.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use yrs_system::clock::Instant;
use yrs_system::{memory, threads};

use crate::hook::cpython::panics::contain;

pub(super) const STACK_BYTES: usize = 1 << 20;
/// Bounds the threads that stalled clients can tie up.
const MAX_HELPERS: u32 = 32;
/// How long a fork waits for a helper: enough on a loaded machine, and all that a stalled client can cost.
pub const TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct Helpers {
    busy: AtomicU32,
    /// The ids of helpers that finished recently, which the kernel may still count as threads.
    leaving: Mutex<Vec<u32>>,
}

/// Returns whether `is_done` became true in time.
pub fn wait_until(timeout: Duration, is_done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() && began.elapsed() < timeout {
        std::thread::sleep((began.elapsed() / 16).max(POLL_INTERVAL));
    }
    is_done()
}

impl Helpers {
    /// Returns whether a helper started. The caller must block every signal, so that the helper does too.
    pub fn start(&'static self, work: impl FnOnce() + Send + 'static) -> bool {
        let body = move || {
            memory::return_freed_pages();
            contain(work);
            let mut leaving = self.leaving.lock();
            leaving.insert(0, threads::id());
            leaving.truncate(MAX_HELPERS as usize);
            self.busy.fetch_sub(1, SeqCst);
        };
        let builder = || std::thread::Builder::new().name("yrs".into()).stack_size(STACK_BYTES);
        // The C library aborts if it cannot allocate a new thread's thread-locals.
        let is_started = self.busy.fetch_add(1, SeqCst) < MAX_HELPERS
            && memory::are_available(2 * STACK_BYTES)
            && builder().spawn(body).is_ok();
        self.busy.fetch_sub((!is_started).into(), SeqCst);
        is_started
    }

    pub fn are_idle(&self) -> bool {
        self.busy.load(SeqCst) == 0
    }

    /// Gives up after a timeout, since a helper may be waiting for a client or for the caller's GIL.
    pub fn wait_until_gone(&self) {
        wait_until(TIMEOUT, || self.are_idle());
        std::mem::take(&mut *self.leaving.lock()).into_iter().for_each(threads::wait_until_gone);
    }
}
