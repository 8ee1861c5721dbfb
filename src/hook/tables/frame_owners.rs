//! Which recording last began or took over each generator and coroutine.
//!
//! A call that another thread has suspended must be claimed from that thread as it resumes. This table shows that
//! a call is not such a one, so that its resumption can be buffered. It is direct-mapped, and may forget.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Frames that are under 32 MB apart never share a slot. Only the pages that are written take memory.
const SLOTS: usize = 1 << 18;
/// A generator is larger than this.
const GRANULE: usize = 128;
const ADDRESS_BITS: u32 = 48;

/// Each slot has a frame's address, with its owner's key added by exclusive or.
static OWNERS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The key has the owner's number in the address bits that a slot already determines, and in bits 48 and up.
#[derive(Clone, Copy)]
pub struct FrameOwner(u64);

impl FrameOwner {
    /// An owner that has no frame yet.
    pub fn unique() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let (number, slots) = (COUNT.fetch_add(1, Relaxed), SLOTS as u64);
        Self((number % slots * GRANULE as u64) | (number / slots) << ADDRESS_BITS)
    }

    /// A generator goes from one thread to another only by way of a lock, which orders this store too.
    #[inline(always)]
    pub fn take(self, frame: usize) {
        OWNERS[frame / GRANULE % SLOTS].store(frame as u64 ^ self.0, Relaxed);
    }

    #[inline(always)]
    pub fn owns(self, frame: usize) -> bool {
        OWNERS[frame / GRANULE % SLOTS].load(Relaxed) == frame as u64 ^ self.0
    }
}
