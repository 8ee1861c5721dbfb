//! The system's allocator, counted, and backed by the reserve.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::{pages, reserve};
use crate::alert::Alert;

pub static HELD: AtomicUsize = AtomicUsize::new(0);
/// Holding more than this raises the alert.
pub static ALERT_AT: AtomicUsize = AtomicUsize::new(0);
pub static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);
static IS_STARVING: AtomicBool = AtomicBool::new(false);
/// Set under a limit on address space: our threads allocate from the reserve first, since glibc maps a
/// page for each block of a thread that has no arena.
static RESERVE_COMES_FIRST: AtomicBool = AtomicBool::new(false);

const MIN_WORTH_RETURNING: usize = 64 << 10;

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
    static RETURNS_PAGES: Cell<bool> = const { Cell::new(false) };
}

/// For short-lived threads of ours. The C library gives each thread one of many arenas, and every arena would
/// keep the large blocks that were freed in it.
pub fn return_freed_pages() {
    RETURNS_PAGES.set(true);
}

/// For our own threads: if the reserve runs out too, the thread waits for memory to be freed.
pub fn adopt_thread() {
    IS_OURS.set(true);
    RESERVE_COMES_FIRST.fetch_or(pages::is_address_space_limited(), Relaxed);
}

/// Whether one of our threads is waiting for memory.
pub fn is_starving() -> bool {
    IS_STARVING.load(Relaxed)
}

pub struct Allocator;

#[inline]
fn count(bytes: usize) {
    if HELD.fetch_add(bytes, Relaxed) + bytes > ALERT_AT.load(Relaxed) && !Alert::Memory.is_raised()
    {
        Alert::Memory.raise();
    }
}

#[inline]
fn from_reserve_by_choice(layout: Layout) -> Option<NonNull<u8>> {
    let is_chosen = RESERVE_COMES_FIRST.load(Relaxed) && IS_OURS.get();
    is_chosen.then(|| reserve::with(|it| it.allocate(layout)))?
}

/// The size must not be zero.
#[cold]
unsafe fn after_refusal(layout: Layout) -> *mut u8 {
    loop {
        let block = reserve::with(|it| it.allocate(layout)).map_or(null_mut(), NonNull::as_ptr);
        if !block.is_null() {
            HAS_RUN_OUT.store(true, Relaxed);
            Alert::Memory.raise();
        }
        if !block.is_null() || !IS_OURS.get() {
            return block;
        }
        IS_STARVING.store(true, Relaxed);
        std::thread::sleep(Duration::from_millis(100));
        IS_STARVING.store(false, Relaxed);
        // SAFETY: the caller's promise.
        if let Some(block) = NonNull::new(unsafe { System.alloc(layout) }) {
            return block.as_ptr();
        }
    }
}

// SAFETY: each block comes from the system or from the reserve, and goes back to the same one.
// Nothing here allocates or unwinds. The blocks below rest on the promises that the trait asks for.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero.
        let block = from_reserve_by_choice(layout).or_else(|| unsafe {
            NonNull::new(System.alloc(layout)).or_else(|| NonNull::new(after_refusal(layout)))
        });
        block.inspect(|_| count(layout.size())).map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero, and a block that is not null has that many bytes.
        let block = unsafe {
            NonNull::new(System.alloc_zeroed(layout)).or_else(|| {
                NonNull::new(after_refusal(layout)).inspect(|it| it.write_bytes(0, layout.size()))
            })
        };
        block.inspect(|_| count(layout.size())).map_or(null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the block is ours, with this layout, and its address says where it is from.
        unsafe {
            if layout.size() >= MIN_WORTH_RETURNING && RETURNS_PAGES.get() {
                pages::discard(block, layout.size());
            }
            match reserve::owns(block) {
                true => reserve::with(|reserve| reserve.free(block, layout)),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is ours, with this layout, and the new size is valid for its alignment.
        // A refusal leaves the old block as it was.
        unsafe {
            let moved = match reserve::owns(block) {
                true => null_mut(),
                false => System.realloc(block, layout, size),
            };
            if !moved.is_null() {
                HELD.fetch_sub(layout.size(), Relaxed);
                count(size);
                return moved;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
