//! Asking for memory before it is needed.

const CACHE_LINE: usize = 64;

/// Has the processor fetch a value without waiting for it. Does nothing except on x86-64.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // A value that is not aligned to a cache line may reach into one more.
    for line in 0..size_of::<T>().div_ceil(CACHE_LINE) + 1 {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let offset = (line * CACHE_LINE).min(size_of::<T>() - 1);
        let address = std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset);
        // SAFETY: every x86-64 processor has the instruction, which is only a hint and cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
    }
    let _ = (value, CACHE_LINE);
}
