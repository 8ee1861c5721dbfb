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
    // SAFETY: a zeroed record is valid, and is the place for the answer.
    return unsafe {
        let mut limit: libc::rlimit = std::mem::zeroed();
        libc::getrlimit(libc::RLIMIT_AS, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY
    };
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

/// Gives the system back the whole pages inside a block, which stays usable.
///
/// # Safety
/// The block must be the caller's, and its contents no longer needed.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub unsafe fn discard(block: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: the caller's promise, and the range lies inside the block.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let skipped = block.align_offset(page).min(bytes);
        libc::madvise(
            block.add(skipped).cast(),
            (bytes - skipped) / page * page,
            libc::MADV_DONTNEED,
        );
    }
}

#[cfg(unix)]
mod platform {
    use std::ptr::{NonNull, null_mut};

    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping affects no other.
        let start = unsafe {
            libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
    }

    pub unsafe fn unmap(start: *mut u8, bytes: usize) {
        // SAFETY: the caller owns the range.
        unsafe { libc::munmap(start.cast(), bytes) };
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
