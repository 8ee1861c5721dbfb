//! Our standing threads, which sleep for most of a process's life.
//!
//! glibc sets 64 MB of address space aside for each thread that calls `malloc`, which a first use of
//! a thread-local does too. So a standing thread does neither until it has work.

use std::ffi::CStr;

use crate::descriptors::Table;
use crate::memory::{self, Pages};
use crate::threads::Bare;

const STACK_BYTES: usize = 1 << 20;
const SPARE_BYTES: usize = 1 << 18;

/// Memory that is kept for a thread's thread-locals: the C library aborts if it can have none.
pub struct Dormancy(Option<Pages>);

impl Dormancy {
    /// Whatever allocates or uses a thread-local must be done in `work`.
    pub fn end_for<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let is_first = self.0.take().is_some();
        awake(is_first, work)
    }
}

/// The compiler may look up a thread-local's address as early as it likes within one function.
#[inline(never)]
fn awake<R>(is_first: bool, work: impl FnOnce() -> R) -> R {
    if is_first {
        memory::adopt_thread();
    }
    work()
}

/// Gives the kernel's id for the thread, or zero, once it runs. It blocks every signal, and keeps our
/// descriptor table in being.
pub fn start(name: &CStr, body: impl FnOnce(&mut Dormancy) + Send + 'static) -> Option<u32> {
    let (mut dormancy, table) = (Dormancy(Some(Pages::new(SPARE_BYTES)?)), Table::private());
    let thread = Bare::start(name, STACK_BYTES, move || {
        body(&mut dormancy);
        // The last thread of a process runs its exit functions, so that must not be the table's.
        drop(table);
    });
    thread.map(|it| it.id)
}
