//! Memory that is set aside for when the system has no more. The program can never take it.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use rlsf::Tlsf;

use super::pages::Pages;

const MAX_REGIONS: usize = 32;

pub struct Reserve {
    /// Untouched pages, which can still be exchanged for more or fewer.
    spare: Option<Pages>,
    /// Hands out the regions, which are earlier spares and are kept for good.
    heap: Tlsf<'static, u32, u32, 32, 32>,
    regions: [(usize, usize); MAX_REGIONS],
    region_count: usize,
    free_in_heap: usize,
}

/// A spin lock: any other might allocate.
struct Shared(AtomicBool, UnsafeCell<Reserve>);

// SAFETY: the reserve is reached only in `with`, which holds the lock.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared(AtomicBool::new(false), UnsafeCell::new(Reserve::new()));
static HAS_BEEN_USED: AtomicBool = AtomicBool::new(false);

extern "C" fn lock() {
    while SHARED.0.swap(true, Ordering::Acquire) {
        std::thread::sleep(std::time::Duration::from_micros(20));
    }
}

extern "C" fn unlock() {
    SHARED.0.store(false, Ordering::Release);
}

/// Call before registering any other fork handler, since those may allocate.
pub fn initialize() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Ordering::Relaxed) {
        crate::processes::call_at_fork(lock, unlock, unlock);
    }
}

/// `work` must neither allocate nor panic.
pub fn with<R>(work: impl FnOnce(&mut Reserve) -> R) -> R {
    lock();
    // SAFETY: the lock is held.
    let result = work(unsafe { &mut *SHARED.1.get() });
    unlock();
    result
}

#[inline]
pub fn owns(block: *mut u8) -> bool {
    // Whoever frees a block has seen its allocation, which came after the store.
    HAS_BEEN_USED.load(Ordering::Relaxed) && with(|reserve| reserve.owns(block))
}

impl Reserve {
    const fn new() -> Self {
        let regions = [(0, 0); MAX_REGIONS];
        Self { spare: None, heap: Tlsf::new(), regions, region_count: 0, free_in_heap: 0 }
    }

    pub fn size(&self) -> usize {
        self.free_in_heap + self.spare.as_ref().map_or(0, Pages::len)
    }

    /// Returns whether the reserve now has at least `bytes`.
    pub fn resize(&mut self, bytes: usize) -> bool {
        match bytes.saturating_sub(self.free_in_heap) {
            0 => self.spare = None,
            lacking => self.spare = Pages::new(lacking).or(self.spare.take()),
        }
        self.size() >= bytes
    }

    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let block = self.heap.allocate(layout).or_else(|| {
            self.give_spare_to_heap(layout.size())?;
            self.heap.allocate(layout)
        })?;
        self.free_in_heap = self.free_in_heap.saturating_sub(layout.size());
        Some(block)
    }

    fn give_spare_to_heap(&mut self, least: usize) -> Option<()> {
        let slot = self.regions.get_mut(self.region_count)?;
        let region = self.spare.take_if(|spare| spare.len() > least)?.leak();
        *slot = (region.addr().get(), region.addr().get() + region.len());
        self.region_count += 1;
        self.free_in_heap += region.len();
        HAS_BEEN_USED.store(true, Ordering::Relaxed);
        // SAFETY: the region is ours alone, and is never unmapped.
        unsafe { self.heap.insert_free_block_ptr(region) }.map(drop)
    }

    fn owns(&self, block: *mut u8) -> bool {
        self.regions.iter().any(|&(start, end)| (start..end).contains(&block.addr()))
    }

    /// # Safety
    /// The block must be from [`Self::allocate`], with this layout.
    pub unsafe fn free(&mut self, block: *mut u8, layout: Layout) {
        self.free_in_heap += layout.size();
        // SAFETY: the caller's promise.
        unsafe { self.heap.deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_come_from_the_spare_and_go_back_to_it() {
        let (mut reserve, half) = (Reserve::new(), Layout::new::<[u64; 1 << 16]>());
        assert!(reserve.allocate(half).is_none() && reserve.resize(1 << 20));
        assert!(reserve.allocate(Layout::new::<[u64; 1 << 18]>()).is_none());
        let block = reserve.allocate(half).unwrap().as_ptr();
        assert!(reserve.owns(block) && !reserve.owns(&mut 0));
        assert_eq!((reserve.size(), reserve.allocate(half)), (1 << 19, None));
        // SAFETY: the block is from above.
        unsafe { reserve.free(block, half) };
        assert_eq!(reserve.allocate(half).map(NonNull::as_ptr), Some(block));
    }
}
