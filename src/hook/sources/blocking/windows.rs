//! What the interpreter calls in place of Windows' blocking functions.
//!
//! From 3.13 the GIL and the older locks wait on condition variables, and the newer locks on a semaphore that is made for
//! one wait. Before 3.13 every condition variable is a semaphore. A sleep waits on a timer that is made for it.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use windows_sys::Win32::Foundation::{HANDLE, WAIT_OBJECT_0, WAIT_TIMEOUT};
use windows_sys::core::BOOL;
use yrs_model::Cause;
use yrs_recorder::waits::Outcome;
use yrs_system::blockings;
use yrs_system::clock::{Wait, monotonic};
use yrs_system::imports::Library;

use super::wrappers::*;
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::{attached_state, door, gil};
use crate::hook::state::own_thread;
use crate::hook::state::wait_state::MIN_TIMELINE_NS;

/// The GIL has a condition variable for its release, a mutex, and a condition variable for its being taken.
const CONDITION_BYTES: usize = if cfg!(Py_3_13) { 8 } else { 16 };
const MUTEX_BYTES: usize = if cfg!(Py_3_13) { 8 } else { 40 };

thread_local! {
    /// When the thread let go of the GIL, unless it is known what for.
    static UNEXPLAINED_SINCE: Cell<Option<u64>> = const { Cell::new(None) };
    /// The semaphore or the timer that the thread has made in order to wait on it, until it closes that.
    static MADE_FOR_WAIT: Cell<Option<(HANDLE, Cause)>> = const { Cell::new(None) };
}

/// Prepares the wrappers, and gives an address in the library that has the interpreter.
pub fn find_interpreter(py: Python<'_>) -> Option<usize> {
    let library = Library::containing(py.None().as_ptr().addr())?;
    let data = library.export(c"_PyRuntime")?..library.addresses().end;
    let seconds = door::import(py, c"sys", c"getswitchinterval").and_then(|it| door::call(&it, []));
    let seconds: f64 = or_none(py, seconds.and_then(|it| it.extract()))?;
    // SAFETY: all of a library is readable, and this one stays loaded.
    let condition = unsafe { gil::find_condition(data.clone(), (seconds * 1e6) as u32) }?;
    GIL_CONDITION.store(condition, Relaxed);
    Some(data.start)
}

/// What the system is given for the GIL's two condition variables.
fn gil_objects() -> [usize; 2] {
    let first = GIL_CONDITION.load(Relaxed);
    let conditions = [first, first + CONDITION_BYTES + MUTEX_BYTES];
    // SAFETY: before 3.13 each begins with its semaphore's handle, which stays the same for as long as the GIL is in use.
    conditions.map(|it| if cfg!(Py_3_13) { it } else { unsafe { *(it as *const usize) } })
}

/// A thread that has been without the GIL for a while, for no reason that we know, counts as having blocked.
fn end_unexplained() {
    if UNEXPLAINED_SINCE.take().is_some_and(|since| Wait::is_noticeable(monotonic() - since)) {
        blockings::note();
    }
}

/// If the mutex is the GIL's, the calling thread may just have taken the GIL or let it go.
#[inline(always)]
fn unlock(mutex: *mut c_void, call: impl FnOnce()) {
    let condition = GIL_CONDITION.load(Relaxed);
    if mutex.addr() != condition + CONDITION_BYTES || gil_holder() != own_state() {
        return call();
    }
    // SAFETY: it has been found to be the GIL's.
    let has_taken_gil = unsafe { gil::is_locked(condition) };
    if has_taken_gil {
        end_unexplained();
    }
    // The timeline goes by the count of blockings, which must be up to date.
    if MIN_TIMELINE_NS.load(Relaxed) != 0 {
        bookkeep(|waits| waits.note_handover());
    }
    if has_taken_gil {
        // SAFETY: as above.
        unsafe { note_attached(condition) };
        return call();
    }
    own_thread::note_detached();
    // The thread that this wakes may take our processor, and that is a part of waiting for the GIL.
    call();
    UNEXPLAINED_SINCE.set(Some(monotonic()));
}

/// Times a wait, which explains why the thread has let go of the GIL. `call` gives a `WAIT_` status.
fn wait(
    on: (Cause, usize),
    call: impl FnOnce() -> u32,
    outcome: impl FnOnce(u32) -> Outcome,
) -> u32 {
    UNEXPLAINED_SINCE.set(None);
    let blocking = || {
        blockings::note();
        call()
    };
    timed(on, blocking, outcome)
}

/// A wait for a lock or a timer. If Python waits on a second handle too, that is its event for Ctrl-C.
fn wait_with_timeout(on: (Cause, usize), milliseconds: u32, call: impl FnOnce() -> u32) -> u32 {
    if milliseconds == 0 {
        return call();
    }
    let deadline = monotonic() + u64::from(milliseconds) * 1_000_000;
    wait(on, call, |status| match status {
        WAIT_OBJECT_0 => Outcome::Woken,
        WAIT_TIMEOUT => Outcome::TimedOut(monotonic().saturating_sub(deadline)),
        _ => Outcome::Interrupted,
    })
}

fn wait_on_condition(object: usize, milliseconds: u32, call: impl FnOnce() -> u32) -> u32 {
    let (condition, [released, taken]) = (GIL_CONDITION.load(Relaxed), gil_objects());
    if object == released {
        end_unexplained();
        // SAFETY: it has been found to be the GIL's.
        wait((Cause::Gil, condition), call, |_| unsafe { gil_outcome(condition) })
    } else if object == taken {
        wait((Cause::Gil, condition + CONDITION_BYTES), call, |_| Outcome::Unfinished)
    } else {
        wait_with_timeout((Cause::Lock, object), milliseconds, call)
    }
}

/// A wait on any other handle, such as a pipe's or a process's, is left to count as I/O.
fn wait_on_handle(handle: HANDLE, milliseconds: u32, call: impl FnOnce() -> u32) -> u32 {
    match MADE_FOR_WAIT.get().filter(|it| it.0 == handle) {
        Some((_, Cause::Sleep)) => {
            wait_with_timeout((Cause::Sleep, NO_ADDRESS), milliseconds, call)
        }
        Some((_, cause)) => wait_with_timeout((cause, handle.addr()), milliseconds, call),
        None => call(),
    }
}

fn note_waking(object: usize) {
    let (address, holder): (_, fn() -> usize) = match object == gil_objects()[0] {
        true => (GIL_CONDITION.load(Relaxed), gil_holder),
        false => (object, attached_state),
    };
    if blocked_on(address).load(Relaxed) > 0 {
        release(address, holder);
    }
}

wrappers! {
    #[cfg(Py_3_13)]
    c"SleepConditionVariableSRW", true:
    fn(condition: *mut c_void, lock: *mut c_void, milliseconds: u32, flags: u32) -> BOOL, |call| {
        let status = || if call() != 0 { WAIT_OBJECT_0 } else { WAIT_TIMEOUT };
        (wait_on_condition(condition.addr(), milliseconds, status) == WAIT_OBJECT_0).into()
    }

    #[cfg(Py_3_13)]
    c"WakeConditionVariable", true: fn(condition: *mut c_void) -> (), |call| {
        note_waking(condition.addr());
        call()
    }

    #[cfg(Py_3_13)]
    c"ReleaseSRWLockExclusive", true: fn(mutex: *mut c_void) -> (), |call| {
        unlock(mutex, call)
    }

    #[cfg(not(Py_3_13))]
    c"LeaveCriticalSection", true: fn(mutex: *mut c_void) -> (), |call| {
        unlock(mutex, call)
    }

    #[cfg(Py_3_13)]
    c"CreateSemaphoreA", true: fn(security: *mut c_void, count: i32, most: i32, name: *const u8) -> HANDLE, |call| {
        let semaphore = call();
        MADE_FOR_WAIT.set(Some((semaphore, Cause::Lock)));
        semaphore
    }

    c"ReleaseSemaphore", true: fn(semaphore: HANDLE, count: i32, before: *mut i32) -> BOOL, |call| {
        note_waking(semaphore.addr());
        call()
    }

    c"CreateWaitableTimerExW", true: fn(security: *mut c_void, name: *const u16, flags: u32, access: u32) -> HANDLE, |call| {
        let timer = call();
        MADE_FOR_WAIT.set(Some((timer, Cause::Sleep)));
        timer
    }

    c"CloseHandle", true: fn(handle: HANDLE) -> BOOL, |call| {
        MADE_FOR_WAIT.set(MADE_FOR_WAIT.get().filter(|it| it.0 != handle));
        call()
    }

    c"WaitForSingleObjectEx", true: fn(handle: HANDLE, milliseconds: u32, is_alertable: BOOL) -> u32, |call| {
        match cfg!(Py_3_13) {
            true => wait_on_handle(handle, milliseconds, call),
            false => wait_on_condition(handle.addr(), milliseconds, call),
        }
    }

    c"WaitForSingleObject", true: fn(handle: HANDLE, milliseconds: u32) -> u32, |call| {
        wait_on_handle(handle, milliseconds, call)
    }

    c"WaitForMultipleObjects", true: fn(count: u32, handles: *const HANDLE, all: BOOL, milliseconds: u32) -> u32, |call| {
        // SAFETY: the real function reads so many handles.
        if count == 0 { call() } else { wait_on_handle(unsafe { *handles }, milliseconds, call) }
    }
}
