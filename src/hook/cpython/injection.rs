//! What a debugger calls, once it has loaded this library into a process that never imported it.

use std::ffi::{CStr, c_char, c_int};
use std::sync::mpsc;
use std::time::Duration;

use pyo3::ffi;
use yrs_system::threads;

use super::{door, own_state};

/// Making a thread state takes a lock, which the borrowed thread may be holding.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `code` on a new thread, since the thread that the debugger has borrowed may be stopped anywhere.
/// Returns 0 if the new thread has started, 1 if it could not be created, and 2 if Python is not running.
///
/// It returns only once the new thread has a thread state. The main thread, if that is the borrowed
/// one, cannot finalize Python meanwhile.
///
/// # Safety
/// `code` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yappi_rs_inject(code: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let code = unsafe { CStr::from_ptr(code) }.to_owned();
    let run_code = move |_: pyo3::Python<'_>| {
        // SAFETY: the thread is attached, and the code is a C string.
        unsafe { door::pass2(ffi::PyRun_SimpleStringFlags, code.as_ptr(), std::ptr::null_mut()) };
    };
    let (sender, is_running) = mpsc::channel();
    let run = move || own_state::attach(|is_so| _ = sender.send(is_so), run_code);
    match threads::without_signals(|| std::thread::Builder::new().spawn(run)) {
        Err(_) => 1,
        Ok(_) if is_running.recv_timeout(TIMEOUT) == Ok(false) => 2,
        Ok(_) => 0,
    }
}
