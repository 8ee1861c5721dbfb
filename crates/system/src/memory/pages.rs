//! Address space from the system. It counts against limits, but takes no memory until it is used.

use std::ptr::NonNull;

pub struct Pages(NonNull<[u8]>);

// SAFETY: it owns the range, which no thread has a claim to.
unsafe impl Send for Pages {}

/// Whether the process could have this much more just now.
pub fn are_available(bytes: usize) -> bool {
    bytes == 0 || Pages::new(bytes).is_some()
}

pub fn is_address_space_limited() -> bool {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::As).current.is_some();
    #[cfg(not(unix))]
    false
}

impl Pages {
    /// `bytes` must not be zero.
    pub fn new(bytes: usize) -> Option<Self> {
        Some(Self(NonNull::slice_from_raw_parts(platform::map(bytes)?, bytes)))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub fn leak(self) -> NonNull<[u8]> {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is from `map`, and nothing points into it.
        unsafe { platform::unmap(self.0.cast().as_ptr(), self.len()) }
    }
}

/// Returns the system back the whole pages inside a block, which stays usable.
///
/// # Safety
/// The block must be the caller's, and its contents no longer needed.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub unsafe fn discard(block: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: the caller's promise, and the range lies inside the block.
    unsafe {
        use rustix::mm::{Advice, madvise};
        let page = rustix::param::page_size();
        let skipped = block.align_offset(page).min(bytes);
        let length = (bytes - skipped) / page * page;
        let _ = madvise(block.add(skipped).cast(), length, Advice::LinuxDontNeed);
    }
}

#[cfg(unix)]
mod platform {
    use std::ptr::{NonNull, null_mut};

    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: a new anonymous mapping affects no other.
        NonNull::new(unsafe { mmap_anonymous(null_mut(), bytes, access, flags) }.ok()?.cast())
    }

    pub unsafe fn unmap(start: *mut u8, bytes: usize) {
        // SAFETY: the caller owns the range.
        let _ = unsafe { munmap(start.cast(), bytes) };
    }
}

#[cfg(not(unix))]
mod platform {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::ptr::NonNull;

    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        let layout = Layout::array::<u8>(bytes.max(1)).ok()?;
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { System.alloc(layout) })
    }

    pub unsafe fn unmap(start: *mut u8, bytes: usize) {
        // SAFETY: the caller owns the block, which `map` made with this layout.
        unsafe { System.dealloc(start, Layout::from_size_align_unchecked(bytes.max(1), 1)) }
    }
}
