//! The two fields of the GIL that come before its first condition variable.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};

/// The interpreter's static data. The only condition variables in it are the main GIL's.
pub static RUNTIME: OnceLock<Range<usize>> = OnceLock::new();

#[repr(C)]
struct RawGil {
    last_holder: AtomicUsize,
    locked: AtomicI32,
    _switch_number: std::ffi::c_ulong,
}

pub const BEFORE_CONDITION: usize = size_of::<RawGil>();

/// The address of the thread state that holds the GIL, or that held it last.
///
/// # Safety
/// `condition` must be aligned, and have [`BEFORE_CONDITION`] bytes of static data before it.
pub unsafe fn last_holder(condition: usize) -> usize {
    // SAFETY: the caller's promise. The interpreter writes the field atomically.
    unsafe { (*((condition - BEFORE_CONDITION) as *const RawGil)).last_holder.load(Relaxed) }
}

/// # Safety
/// As for [`last_holder`].
pub unsafe fn is_locked(condition: usize) -> bool {
    // SAFETY: the caller's promise. The interpreter writes the field atomically.
    unsafe { (*((condition - BEFORE_CONDITION) as *const RawGil)).locked.load(Relaxed) == 1 }
}
