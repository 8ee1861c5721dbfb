//! Raw allocation.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// Asking for the memory zeroed leaves its pages untouched until they are used.
pub fn zeroed_atomics<const N: usize>() -> Arc<[AtomicU64; N]> {
    // SAFETY: zeroed memory is a valid array of atomics.
    unsafe { Arc::new_zeroed().assume_init() }
}
