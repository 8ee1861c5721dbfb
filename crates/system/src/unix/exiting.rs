//! Wrappers for the C functions that end a process without running its exit functions.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use crate::interposing::interpose;

static ON_EXIT: OnceLock<fn(c_int)> = OnceLock::new();
static QUICK_STATUS: AtomicI32 = AtomicI32::new(0);

unsafe extern "C" {
    fn at_quick_exit(function: extern "C" fn()) -> c_int;
    safe fn quick_exit(status: c_int) -> !;
}

pub fn interpose_exits(on_exit: fn(c_int)) {
    let _ = ON_EXIT.set(on_exit);
    let wrappers = [
        (c"_exit", exit as *const ()),
        (c"quick_exit", exit_quickly as *const ()),
        (c"daemon", daemon as *const ()),
    ];
    // SAFETY: each wrapper has its function's signature and behaviour, and Python never unloads us. The
    // interpreter is starting, so nothing else is loading libraries.
    unsafe {
        if interpose(&wrappers.map(|(name, it)| (name, it.addr()))).is_some() {
            at_quick_exit(after_quick_handlers);
        }
    }
}

extern "C" fn exit(status: c_int) -> ! {
    if let Some(on_exit) = ON_EXIT.get() {
        on_exit(status);
    }
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

extern "C" fn exit_quickly(status: c_int) -> ! {
    QUICK_STATUS.store(status, SeqCst);
    quick_exit(status)
}

/// Registered before the program's handlers, and so called after them.
extern "C" fn after_quick_handlers() {
    if let Some(on_exit) = ON_EXIT.get() {
        on_exit(QUICK_STATUS.load(SeqCst));
    }
}

/// The real `daemon` ends its caller's process without passing our `_exit` wrapper, so a child calls it.
extern "C" fn daemon(keeps_folder: c_int, keeps_streams: c_int) -> c_int {
    // SAFETY: the caller has asked for a fork, and goes on only in a child.
    match unsafe { libc::fork() } {
        -1 => -1,
        // SAFETY: as above.
        0 => unsafe { libc::daemon(keeps_folder, keeps_streams) },
        _ => exit(0),
    }
}
