//! What a debugger calls, once it has loaded this library into a process that never imported it.

use std::ffi::{CStr, c_char, c_int};

use pyo3::ffi;

use super::{door, others};
use crate::system::threads;

/// Runs the code on a new thread, since the one that the debugger has borrowed may be anywhere. Gives
/// zero if that thread has started.
///
/// # Safety
/// `code` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yappi_rs_knock(code: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let code = unsafe { CStr::from_ptr(code) }.to_owned();
    let run_code = move |_: pyo3::Python<'_>| {
        // SAFETY: the thread is attached, and the code is a C string.
        unsafe { door::pass2(ffi::PyRun_SimpleStringFlags, code.as_ptr(), std::ptr::null_mut()) };
    };
    let run = || others::attach(run_code);
    threads::without_signals(|| std::thread::Builder::new().spawn(run)).is_err().into()
}
