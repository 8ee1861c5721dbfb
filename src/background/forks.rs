//! Pauses the background thread while the process must be single-threaded, and tells the services of every
//! fork.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::SeqCst;

use pyo3::prelude::*;
use yrs_system::{processes, threads};

use super::service::{SERVICES, Service, services};
use super::thread::{BACKGROUND, Background, background};
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::fork::{self, Forking};
use crate::hook::cpython::intercept::{Call, Interceptor, intercept};
use crate::hook::cpython::panics::contain;
use crate::hook::cpython::{DetachedReader, State};

const INTERCEPTORS: [(&CStr, &CStr, Interceptor); 5] = [
    (c"posix", c"fork", fork),
    (c"posix", c"forkpty", fork),
    (c"posix", c"unshare", with_one_thread),
    (c"posix", c"setns", with_one_thread),
    (c"_posixsubprocess", c"fork_exec", |call| drop(Forking::ToExec.during(|| call.proceed()))),
];

thread_local!(static HAS_PAUSED_FOR_FORK: Cell<bool> = const { Cell::new(false) });

/// Call once for each service, from one thread at a time.
pub fn register(py: Python<'_>, service: &'static dyn Service) -> PyResult<()> {
    let is_first = BACKGROUND.get().is_none();
    if is_first {
        BACKGROUND.replace(Background::default());
    }
    let _ = SERVICES[services().count()].set(service);
    if is_first {
        DetachedReader::allow(py);
        processes::call_at_fork(before_fork, in_forking_parent, in_forked_child);
        for (module, name, interceptor) in INTERCEPTORS {
            intercept(py, module, name, interceptor)?;
        }
    }
    Ok(())
}

/// Call on the process's main thread. That thread can end before the process does, after a fork from another
/// thread or in a program that embeds Python. The background thread must then not keep the process alive.
pub fn watch_calling_thread() {
    extern "C" fn on_end(_: *mut c_void) {
        background().is_orphaned.store(true, SeqCst);
        background().wake();
    }
    threads::call_at_end(on_end);
}

/// For `atexit`. May be called again.
pub fn at_python_exit(py: Python<'_>) {
    // A program may run its exit functions itself, and go on.
    if let Some(background) = BACKGROUND.get().filter(|_| State::of(py).frame().is_none()) {
        py.detach(|| background.switcher.close());
    }
}

/// `os.fork` warns if the process has other threads, which it counts after the fork hooks have run.
fn fork(call: &Call<'_>) {
    background().switcher.without(call.py, || drop(Forking::ForPython.during(|| call.proceed())));
    if HAS_PAUSED_FOR_FORK.take() {
        background().resume();
    }
}

/// The kernel refuses some of these calls to a process that has several threads.
fn with_one_thread(call: &Call<'_>) {
    background().switcher.without(call.py, || {
        background().pause();
        call.proceed();
        background().resume();
    });
}

/// The pause begins only here, since the program's own fork hooks may block, or need dumping.
extern "C" fn before_fork() {
    contain(|| {
        if Forking::now() == Forking::ForPython && !HAS_PAUSED_FOR_FORK.replace(true) {
            background().pause();
        }
        // In a child that C code has forked, Python keeps the other threads' states. So the child would wait
        // for our helper to take the GIL, or to give it up.
        if Forking::now() == Forking::Unannounced && background().switcher.hold() {
            #[cfg(can_listen)]
            crate::hook::cpython::own_state::detached_in_fork(|| background().switcher.wait());
        }
        services().for_each(Service::before_fork);
    });
}

extern "C" fn in_forking_parent() {
    if Forking::now() == Forking::Unannounced {
        background().switcher.release();
    }
}

extern "C" fn in_forked_child() {
    contain(|| {
        HAS_PAUSED_FOR_FORK.set(false);
        BACKGROUND.replace(Background::default());
        services().for_each(Service::in_forked_child);
        if Forking::now() != Forking::ToExec {
            watch_calling_thread();
            // A child that runs no Python code may need to stay one thread.
            fork::call_at_next_event(|| services().for_each(Service::start_in_child));
        }
    });
}

/// For `os.register_at_fork`. May be called more than once.
pub fn after_fork_in_child(py: Python<'_>) -> Fallible<()> {
    // One service's failure must not keep the other from its turn.
    services().map(|it| it.after_python_fork(py)).fold(Ok(()), Result::and)
}
