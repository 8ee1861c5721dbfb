//! The two fields of the GIL that come before its first condition variable.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};

/// The interpreter's static data. The only condition variables in it are the main GIL's.
#[cfg(unix)]
pub static RUNTIME: std::sync::OnceLock<Range<usize>> = std::sync::OnceLock::new();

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

/// Searches the interpreter's static data for the GIL that the caller holds, and gives its first condition variable.
/// The GIL's switch interval, in microseconds, is in the word before its holder.
///
/// # Safety
/// `data` must be readable for ever, and begin at a word.
#[cfg(windows)]
pub unsafe fn find_condition(data: Range<usize>, interval: u32) -> Option<usize> {
    const WORD: usize = size_of::<usize>();
    let conditions = (data.start + WORD + BEFORE_CONDITION..data.end).step_by(WORD);
    // SAFETY: the caller's promise, for each word that is read.
    let is_gil = |&it: &usize| unsafe {
        last_holder(it) == super::attached_state()
            && is_locked(it)
            && ((it - BEFORE_CONDITION - WORD) as *const u32).read_volatile().abs_diff(interval)
                <= 1
    };
    conditions.into_iter().find(is_gil)
}
