//! glibc sets 64 MB of address space aside for each thread that calls `malloc`, which a first use of
//! a thread-local does too. So the background thread does neither until it has work.

use yrs_system::memory::{self, Pages};

const SPARE_BYTES: usize = 1 << 18;

/// Address space held back for the thread's thread-locals, since the C library aborts if it cannot allocate
/// them. It is released just before their first use.
pub struct Dormancy(Option<Pages>);

impl Dormancy {
    pub(super) fn new() -> Option<Self> {
        Some(Self(Some(Pages::new(SPARE_BYTES)?)))
    }

    /// Whatever allocates or uses a thread-local must be done in `work`.
    pub fn allow_allocation<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let is_first = self.0.take().is_some();
        awake(is_first, work)
    }
}

/// Never inlined, because the compiler may look a thread-local up as early as it likes in a function.
#[inline(never)]
fn awake<R>(is_first: bool, work: impl FnOnce() -> R) -> R {
    if is_first {
        memory::adopt_thread();
    }
    work()
}
