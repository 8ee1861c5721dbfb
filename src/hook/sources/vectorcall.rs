//! Makes the C functions that `sys.monitoring` calls. The macros expect their user to import what they name.

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

/// A callback that hands the interpreter's first `N` arguments to `$body`. After `try`, that gives
/// whether the event is to be silenced, or says that it has set an exception.
macro_rules! callback {
    (|$state:ident, $arguments:pat_param| $body:expr) => {
        callback!(try |$state, $arguments| {
            $body;
            Ok(false)
        })
    };
    (try |$state:ident, $arguments:pat_param| $body:expr) => {{
        #[inline(never)] // A fast path that had this inside it would save registers for it.
        unsafe extern "C" fn vectorcall(
            _callable: *mut PyObject,
            arguments: *const *mut PyObject,
            count: usize,
            _keywords: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: vectorcall's contract.
            let ($state, arguments) = unsafe { (State::current(), given(arguments, count)) };
            let mut outcome = Ok::<_, Raised>(false);
            if let Some(&$arguments) = arguments.first_chunk() {
                contain(|| outcome = $body);
            }
            match outcome {
                // SAFETY: `None` is immortal, so needs no new reference.
                Ok(false) => unsafe { ffi::Py_None() },
                Ok(true) => tool::disable($state.py).into_ptr(),
                Err(Raised) => std::ptr::null_mut(),
            }
        }
        vectorcall as ffi::vectorcallfunc
    }};
}

pub(super) use callback;

/// A callback that first tries the function `$fast`, and leaves the event to the callback `$general` if that gives
/// `false`. Both must take the same number of the interpreter's arguments.
macro_rules! with_fast_path {
    ($fast:path, $general:expr) => {{
        const GENERAL: ffi::vectorcallfunc = $general;
        unsafe extern "C" fn vectorcall(
            _callable: *mut PyObject,
            arguments: *const *mut PyObject,
            count: usize,
            _keywords: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: vectorcall's contract, which is `GENERAL`'s too, and that ignores the null parameters. Only the
            // main interpreter has our callbacks, and this one is used only if the state is available.
            unsafe {
                let Some(first) = given(arguments, count).first_chunk() else {
                    return ffi::Py_None();
                };
                let mut is_done = false;
                contain(
                    #[inline(always)]
                    || is_done = $fast(cheap_state::get(), first),
                );
                if is_done {
                    return ffi::Py_None();
                }
                yrs_system::cold_path();
                GENERAL(std::ptr::null_mut(), arguments, first.len(), std::ptr::null_mut())
            }
        }
        if cheap_state::is_available() { vectorcall as ffi::vectorcallfunc } else { GENERAL }
    }};
}
pub(super) use with_fast_path;

/// # Safety
/// Vectorcall's contract must hold for `'a`: the thread is attached, and there are `count` live arguments.
#[inline(always)]
pub unsafe fn given<'a>(
    arguments: *const *mut PyObject,
    count: usize,
) -> &'a [Borrowed<'a, 'a, PyAny>] {
    // SAFETY: the caller's promise. `Borrowed` is a transparent pointer.
    unsafe {
        match ffi::PyVectorcall_NARGS(count) as usize {
            0 => &[],
            count => std::slice::from_raw_parts(arguments.cast(), count),
        }
    }
}
