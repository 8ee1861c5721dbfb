//! What the interpreter calls in place of the C library's blocking functions.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libc::{clockid_t, pthread_cond_t, pthread_mutex_t, sem_t, timespec};
use pyo3::Python;
use yrs_model::Cause;
use yrs_recorder::waits::Outcome;
use yrs_system::imports;

use super::wrappers::*;
use crate::hook::cpython::{attached_state, gil};
use crate::hook::state::own_thread;
use crate::hook::state::wait_state::MIN_TIMELINE_NS;

/// Prepares the wrappers, and gives an address in the object that has the interpreter.
pub fn find_interpreter(_py: Python<'_>) -> Option<usize> {
    let _ = gil::RUNTIME.set(imports::extent_of(c"_PyRuntime")?);
    imports::look_up(c"PyEval_RestoreThread")
}

/// # Safety
/// `deadline` must be valid.
unsafe fn timed_out(clock: clockid_t, deadline: *const timespec) -> Outcome {
    let (mut now, errno) = (timespec { tv_sec: 0, tv_nsec: 0 }, errno::errno());
    // SAFETY: the caller's promise, and `now` is a valid place for the answer.
    let deadline = unsafe {
        libc::clock_gettime(clock, &mut now);
        *deadline
    };
    errno::set_errno(errno);
    let ns = |it: timespec| i128::from(it.tv_sec) * 1_000_000_000 + i128::from(it.tv_nsec);
    Outcome::TimedOut((ns(now) - ns(deadline)).try_into().unwrap_or(0))
}

/// # Safety
/// The semaphore must be valid, and so must the deadline if there is one.
#[inline(always)]
unsafe fn semaphore_wait(
    semaphore: *mut sem_t,
    deadline: Option<(clockid_t, *const timespec)>,
    call: impl FnOnce() -> c_int,
) -> c_int {
    let errno = errno::errno();
    // SAFETY: the caller's promise.
    if unsafe { libc::sem_trywait(semaphore) } == 0 {
        return 0;
    }
    errno::set_errno(errno);
    timed((Cause::Lock, semaphore.addr()), call, |result| match deadline {
        _ if result == 0 => Outcome::Woken,
        // SAFETY: the caller's promise.
        Some((clock, at)) if errno::errno().0 == libc::ETIMEDOUT => unsafe { timed_out(clock, at) },
        _ => Outcome::Interrupted,
    })
}

/// Whether `condition` is the GIL's, lying `distance` bytes after the GIL's first condition variable.
fn is_gil_condition(condition: *mut pthread_cond_t, distance: usize) -> bool {
    let first = condition.addr().wrapping_sub(distance);
    let lies_within = |it: &Range<usize>| {
        it.contains(&first.wrapping_sub(gil::BEFORE_CONDITION)) && it.contains(&condition.addr())
    };
    let is_gil_condition = gil::RUNTIME.get().is_some_and(lies_within);
    if is_gil_condition {
        GIL_CONDITION.store(first, Relaxed);
    }
    is_gil_condition
}

/// The GIL has one condition variable for its release, and this much later another for its being taken.
const BETWEEN_GIL_CONDITIONS: usize = size_of::<pthread_cond_t>() + size_of::<pthread_mutex_t>();

/// Times the calling thread from signalling the first of the GIL's condition variables to signalling the second.
#[inline(always)]
fn note_detached_line(condition: usize) {
    thread_local!(static PREVIOUS: Cell<usize> = const { Cell::new(0) });
    let first = PREVIOUS.replace(condition);
    if condition != first.wrapping_add(BETWEEN_GIL_CONDITIONS) {
        own_thread::note_detached();
    } else if gil::RUNTIME
        .get()
        .is_some_and(|it| it.contains(&(first - gil::BEFORE_CONDITION)) && it.contains(&condition))
    {
        // SAFETY: both conditions lie within the interpreter's static data, so they are the GIL's.
        unsafe { note_attached(first) };
    }
}

wrappers! {
    // The GIL is waited for in turns of one switch interval.
    c"pthread_cond_timedwait", true:
    fn(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, deadline: *const timespec) -> c_int, |call| {
        // SAFETY: it has been checked to be the GIL's.
        let outcome = |_| unsafe { gil_outcome(condition.addr()) };
        match is_gil_condition(condition, 0) {
            true => timed((Cause::Gil, condition.addr()), call, outcome),
            false => call(),
        }
    }

    // A thread that was made to let go waits until another has taken over, and then for its next turn.
    c"pthread_cond_wait", true:
    fn(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int, |call| {
        match is_gil_condition(condition, BETWEEN_GIL_CONDITIONS) {
            true => timed((Cause::Gil, condition.addr()), call, |_| Outcome::Unfinished),
            false => call(),
        }
    }

    // The GIL is let go or taken. Its mutex is held, so no other thread can have it meanwhile.
    c"pthread_cond_signal", true: fn(condition: *mut pthread_cond_t) -> c_int, |call| {
        if blocked_on(condition.addr()).load(Relaxed) > 0 {
            release(condition.addr(), gil_holder);
        }
        if MIN_TIMELINE_NS.load(Relaxed) != 0 {
            bookkeep(|waits| waits.note_handover());
        }
        note_detached_line(condition.addr());
        call()
    }

    c"sem_wait", true: fn(semaphore: *mut sem_t) -> c_int, |call| {
        // SAFETY: the real function asks the same of its caller.
        unsafe { semaphore_wait(semaphore, None, call) }
    }

    c"sem_timedwait", false: fn(semaphore: *mut sem_t, deadline: *const timespec) -> c_int, |call| {
        // SAFETY: the real function asks the same of its caller.
        unsafe { semaphore_wait(semaphore, Some((libc::CLOCK_REALTIME, deadline)), call) }
    }

    c"sem_clockwait", false: fn(semaphore: *mut sem_t, clock: clockid_t, deadline: *const timespec) -> c_int, |call| {
        // SAFETY: the real function asks the same of its caller.
        unsafe { semaphore_wait(semaphore, Some((clock, deadline)), call) }
    }

    c"sem_post", true: fn(semaphore: *mut sem_t) -> c_int, |call| {
        if blocked_on(semaphore.addr()).load(Relaxed) > 0 {
            release(semaphore.addr(), attached_state);
        }
        call()
    }

    // The last moment of `Thread.join`, from 3.13.
    c"pthread_join", false: fn(thread: libc::pthread_t, result: *mut *mut c_void) -> c_int, |call| {
        timed((Cause::Lock, NO_ADDRESS), call, |_| Outcome::Woken)
    }

    c"clock_nanosleep", true:
    fn(clock: clockid_t, flags: c_int, deadline: *const timespec, left: *mut timespec) -> c_int, |call| {
        timed((Cause::Sleep, NO_ADDRESS), call, |result| match (result, flags) {
            // SAFETY: the real function has just read it.
            (0, libc::TIMER_ABSTIME) => unsafe { timed_out(clock, deadline) },
            _ => Outcome::Woken,
        })
    }

    // Without a GIL a lock yields the processor for a while before it blocks. That is over at once
    // unless the machine is busy.
    #[cfg(Py_GIL_DISABLED)]
    c"sched_yield", false: fn() -> c_int, |call| {
        use yrs_system::clock::monotonic;
        use crate::hook::state::wait_source::IS_TIMING;
        const NOTICEABLE_NS: u64 = 50_000;
        let (began, result) = (monotonic(), call());
        if monotonic() - began > NOTICEABLE_NS && attached_state() != 0 && IS_TIMING.load(Relaxed) {
            begin(Cause::Lock, NO_ADDRESS, Some(began));
            bookkeep(|waits| waits.end(Outcome::Unfinished));
        }
        result
    }
}
