//! Decides how far we may grow.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::allocator::{ALERT_AT, HAS_RUN_OUT, HELD};
use super::{cgroups, pages, reserve};
use crate::alert::Alert;
use crate::clock::monotonic;

const MEGABYTE: usize = 1 << 20;
/// Enough to go on for a moment, and to save a small profile.
const MIN_RESERVE: usize = 4 * MEGABYTE;
/// Doubling a table, or copying everything to save it, needs a multiple of what we hold.
const RESERVE_PER_BYTE: usize = 3;
/// We grow freely only while this many reserves would still fit, which leaves most to the program.
const FREE_PER_RESERVE: usize = 8;
const RETRY_NS: u64 = 10_000_000;

/// Above this, new paths are folded.
static TIGHT_ABOVE: AtomicUsize = AtomicUsize::new(usize::MAX);
static IS_OUT: AtomicBool = AtomicBool::new(false);
static RETRY_AT: AtomicU64 = AtomicU64::new(0);

/// Whether new call paths should be folded to save memory.
#[inline]
pub fn is_tight() -> bool {
    HELD.load(Relaxed) > TIGHT_ABOVE.load(Relaxed)
}

/// Whether recording may go on. Handles the memory alert, which stays raised while the answer is no.
#[inline]
pub fn has_room() -> bool {
    !Alert::Memory.is_raised() || review()
}

#[cold]
fn review() -> bool {
    let now = monotonic();
    if IS_OUT.load(Relaxed) && now < RETRY_AT.load(Relaxed) {
        return false;
    }
    Alert::Memory.lower();
    let has_run_out = HAS_RUN_OUT.swap(false, Relaxed) || IS_OUT.load(Relaxed);
    let alert_at = make_room(HELD.load(Relaxed), has_run_out);
    IS_OUT.store(alert_at.is_none(), Relaxed);
    match alert_at {
        Some(bytes) => ALERT_AT.store(bytes, Relaxed),
        None => {
            RETRY_AT.store(now + RETRY_NS, Relaxed);
            Alert::Memory.raise();
        }
    }
    alert_at.is_some()
}

/// Returns how many bytes we may hold before the next review, or `None` if recording must pause.
fn make_room(held: usize, has_run_out: bool) -> Option<usize> {
    let resize = |bytes| reserve::with(|reserve| reserve.resize(bytes));
    // Reading the cgroup limit takes several files, and so little memory never fills a container.
    let in_container = if held > MIN_RESERVE { cgroups::room(held) } else { usize::MAX };
    let are_available = |bytes| bytes <= in_container && pages::are_available(bytes);
    if has_run_out && !are_available(MIN_RESERVE + held) {
        return None;
    }
    let ample = RESERVE_PER_BYTE * held.saturating_sub(MEGABYTE);
    if ample.saturating_mul(2) <= in_container
        && pages::are_available(ample.saturating_mul(FREE_PER_RESERVE))
        && resize(MIN_RESERVE + ample)
    {
        TIGHT_ABOVE.store(usize::MAX, Relaxed);
        return Some(held + held / 4 + MEGABYTE / 4);
    }
    TIGHT_ABOVE.fetch_min(held - held / 4, Relaxed);
    let is_covered = reserve::with(|reserve| reserve.size()) >= held
        || are_available(held.saturating_mul(4)) && resize(held + held / 4);
    // The reserve is address space alone, which is no help under a container's limit.
    let can_be_saved = RESERVE_PER_BYTE * held <= in_container;
    (is_covered && can_be_saved).then_some(held + MEGABYTE / 16)
}
