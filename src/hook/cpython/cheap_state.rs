//! The calling thread's state, without the call that asking the interpreter takes, where that is possible.

pub use source::{get, initialize, is_available};

/// A thread that runs Python code holds the GIL, which has a field for its holder. The interpreter's table of
/// offsets for debuggers says where that is.
#[cfg(all(Py_3_13, unix, not(Py_GIL_DISABLED)))]
mod source {
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::Relaxed;

    use pyo3::Python;

    use crate::hook::cpython::State;
    use crate::hook::cpython::layout::{RawState, field};

    /// The start of `_Py_DebugOffsets`.
    #[repr(C)]
    struct RawDebugOffsets {
        _from_cookie_to_interpreters_head: [u64; 6],
        interpreter_size: u64,
        _from_id_to_gil_enabled: [u64; if cfg!(Py_3_14) { 11 } else { 10 }],
        gil_locked: u64,
        gil_holder: u64,
    }

    unsafe extern "C" {
        /// The runtime's state begins with the table.
        static _PyRuntime: RawDebugOffsets;
    }

    static HOLDER: AtomicPtr<AtomicPtr<RawState>> = AtomicPtr::new(std::ptr::null_mut());

    /// `state` must be in the main interpreter.
    pub fn initialize(state: State<'_>) {
        // SAFETY: the runtime is larger than this part of it, which never changes.
        let &RawDebugOffsets { interpreter_size, gil_locked, gil_holder, .. } =
            unsafe { &_PyRuntime };
        let holder: *mut AtomicPtr<RawState> =
            field!(state.raw, interp).wrapping_byte_add(gil_holder as usize).cast();
        let is_as_expected = gil_locked < interpreter_size
            && gil_locked.checked_sub(gil_holder) == Some(size_of::<usize>() as u64)
            && holder.is_aligned();
        // SAFETY: the field is inside the interpreter's state, and is written atomically.
        if is_as_expected && unsafe { &*holder }.load(Relaxed) == state.raw {
            HOLDER.store(holder, Relaxed);
        }
    }

    pub fn is_available() -> bool {
        !HOLDER.load(Relaxed).is_null()
    }

    /// # Safety
    /// The thread must be attached to the main interpreter for all of `'py`, and [`is_available`] must hold.
    #[inline(always)]
    pub unsafe fn get<'py>() -> State<'py> {
        // SAFETY: the caller's promise. The field is in the main interpreter's state, which is static.
        unsafe {
            State { raw: (*HOLDER.load(Relaxed)).load(Relaxed), py: Python::assume_attached() }
        }
    }
}

#[cfg(not(all(Py_3_13, unix, not(Py_GIL_DISABLED))))]
mod source {
    use crate::hook::cpython::State;

    pub fn initialize(_state: State<'_>) {}

    pub fn is_available() -> bool {
        true
    }

    /// # Safety
    /// As for [`State::current`].
    #[inline(always)]
    pub unsafe fn get<'py>() -> State<'py> {
        // SAFETY: the caller's promise.
        unsafe { State::current() }
    }
}
