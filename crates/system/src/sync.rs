//! What the lock-free code is made of. `tests/memory_model.rs` compiles that code with loom's in place of these.

pub use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::atomic::{AtomicU8, compiler_fence};

/// The bits of each [`Alert`](crate::alert::Alert) that is raised.
pub static ALERTS: AtomicU8 = AtomicU8::new(0);

/// Costs nothing, and acts as a full fence against a thread that calls [`on_every_thread`](crate::barrier::on_every_thread).
#[inline(always)]
pub fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}
