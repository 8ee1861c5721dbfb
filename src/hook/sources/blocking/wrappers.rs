//! What the interpreter calls in place of the C library's blocking functions.
//!
//! Each behaves as the real one does, `errno` included. They run detached, and during finalization. A
//! cancelled thread unwinds through them, so none holds anything across the real call.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libc::{clockid_t, pthread_cond_t, pthread_mutex_t, sem_t, timespec};
use pyo3::ffi;
use yrs_model::{Cause, StackTrace};
use yrs_recorder::waits::Outcome;
use yrs_system::clock::{CpuClock, Wait, monotonic};

use crate::hook::cpython::stack_traces::{FrozenStack, StackTraceCache};
use crate::hook::cpython::{attached_state, contain, gil, is_finalizing};
use crate::hook::state::own_thread;
use crate::hook::state::wait_source::IS_TIMING;
use crate::hook::state::wait_state::{MIN_TIMELINE_NS, RegisteredThread};

/// The address of the condition variable that is signalled when the GIL is released, once a thread has waited.
static GIL_CONDITION: AtomicUsize = AtomicUsize::new(0);

/// How many threads are blocked on the addresses with each hash, so that releasing something that nobody
/// waits for costs one load. A count may be too high, after a fork or a cancellation.
static BLOCKED: [AtomicU32; 256] = [const { AtomicU32::new(0) }; _];

/// The clocks of a thread as it released the GIL to a waiter. Such a thread often loses its processor to the
/// thread that it wakes, before it can begin to wait for the GIL again. That time is part of the wait.
#[derive(Clone, Copy)]
struct Handover {
    wall: u64,
    cpu: u64,
    blockings: Option<u64>,
}

thread_local!(static LATEST_HANDOVER: Cell<Option<Handover>> = const { Cell::new(None) });

impl Handover {
    /// The calling thread releases the GIL. An event loop does so every few microseconds, and a reading that
    /// recent still holds.
    fn note(waits: &RegisteredThread) {
        let wall = monotonic();
        let recent = LATEST_HANDOVER.get().filter(|it| !Wait::is_noticeable(wall - it.wall));
        let read = || {
            Some(Self {
                wall,
                cpu: CpuClock::for_this_thread().now()?,
                blockings: waits.blockings(wall),
            })
        };
        LATEST_HANDOVER.set(recent.or_else(read));
    }

    /// When the calling thread released the GIL, if it has since been off the CPU without blocking or working.
    fn take(waits: &RegisteredThread) -> Option<u64> {
        // Waking a thread and coming back for the GIL takes less CPU time than this.
        const MOST_CPU_NS: u64 = 100_000;
        let (then, now) = (LATEST_HANDOVER.take()?, monotonic());
        let was_idle = now - then.wall > MOST_CPU_NS
            && waits.blockings(now) == then.blockings
            && CpuClock::for_this_thread().now()?.wrapping_sub(then.cpu) < MOST_CPU_NS;
        was_idle.then_some(then.wall)
    }
}

/// For a wait that no call of the interpreter's ends.
const NO_ADDRESS: usize = 0;

#[inline(always)]
fn blocked_on(address: usize) -> &'static AtomicU32 {
    &BLOCKED[address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56]
}

/// Starts or stops noting each release of these addresses, as if a thread were blocked on them.
pub fn watch(addresses: &[usize], is_watched: bool) {
    for count in addresses.iter().map(|&address| blocked_on(address)) {
        count.fetch_add(if is_watched { 1 } else { u32::MAX }, Relaxed);
    }
}

/// Runs a wrapper's own bookkeeping, without disturbing `errno` or unwinding.
fn bookkeep(work: impl FnOnce(&Arc<RegisteredThread>)) {
    let errno = errno::errno();
    contain(|| {
        if let Some(waits) = RegisteredThread::own() {
            work(&waits);
        }
    });
    errno::set_errno(errno);
}

fn own_state() -> usize {
    // SAFETY: it only reads a value of this thread's, and gives null once Python has finalized.
    unsafe { ffi::PyGILState_GetThisThreadState() }.addr()
}

fn begin(cause: Cause, address: usize, began: Option<u64>) {
    let waiter = |stack_traces: &mut StackTraceCache, state: usize| {
        // With a GIL, only locks of the interpreter's own are waited for attached, at any moment.
        let is_settled = || cfg!(Py_GIL_DISABLED) || attached_state() != state;
        if cause == Cause::Sleep || state == 0 || state != own_state() || !is_settled() {
            return None;
        }
        // SAFETY: it is this thread's, and whoever clears it must first wait for us to return.
        stack_traces.find(&unsafe { FrozenStack::at(state) })
    };
    bookkeep(|waits| {
        let began = began.or_else(|| (cause == Cause::Gil).then(|| Handover::take(waits))?);
        waits.begin((cause, address), began, waiter);
    });
}

#[inline(always)]
fn timed(
    (cause, address): (Cause, usize),
    call: impl FnOnce() -> c_int,
    outcome: impl FnOnce(c_int) -> Outcome,
) -> c_int {
    if !IS_TIMING.load(Relaxed) {
        return call();
    }
    blocked_on(address).fetch_add(1, Relaxed);
    begin(cause, address, None);
    let result = call();
    let outcome = outcome(result);
    bookkeep(|waits| waits.end(outcome));
    blocked_on(address).fetch_sub(1, Relaxed);
    result
}

/// `excluding` gives the state of a thread that keeps finalization from beginning meanwhile.
#[cold]
fn release(address: usize, excluding: fn() -> usize) {
    let stack_trace = |stack_traces: &mut StackTraceCache| -> Option<Arc<StackTrace>> {
        let state = own_state();
        if state == 0 || state != excluding() || is_finalizing() {
            return None;
        }
        // SAFETY: it is this thread's, and in use. Only finalization would clear it from outside.
        stack_traces.find(&unsafe { FrozenStack::at(state) })
    };
    if IS_TIMING.load(Relaxed) {
        bookkeep(|waits| {
            waits.release(address, stack_trace);
            if address == GIL_CONDITION.load(Relaxed) {
                Handover::note(waits);
            }
        });
    }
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

fn gil_holder() -> usize {
    let condition = GIL_CONDITION.load(Relaxed);
    // SAFETY: the address has been checked to lie well within the interpreter's static data.
    if condition == 0 { 0 } else { unsafe { gil::last_holder(condition) } }
}

/// The GIL has one condition variable for its release, and this much later another for its being taken.
const BETWEEN_GIL_CONDITIONS: usize = size_of::<pthread_cond_t>() + size_of::<pthread_mutex_t>();

/// Times the calling thread from signalling the first of the GIL's condition variables to signalling the second.
#[inline(always)]
fn note_detached_line(condition: usize) {
    thread_local!(static PREVIOUS: Cell<usize> = const { Cell::new(0) });
    let first = PREVIOUS.replace(condition);
    let place = || {
        let state = own_state();
        // SAFETY: both conditions have been checked to lie within the interpreter's static data, so they are the GIL's.
        let has_gil = state != 0 && state == unsafe { gil::last_holder(first) } && !is_finalizing();
        // SAFETY: it is this thread's, and in use. Only finalization would clear it from outside.
        has_gil.then(|| unsafe { FrozenStack::at(state) }.innermost_line())?
    };
    if condition != first.wrapping_add(BETWEEN_GIL_CONDITIONS) {
        own_thread::note_detached();
    } else if gil::RUNTIME
        .get()
        .is_some_and(|it| it.contains(&(first - gil::BEFORE_CONDITION)) && it.contains(&condition))
    {
        contain(|| own_thread::note_attached(place));
    }
}

pub struct Import {
    pub name: &'static CStr,
    /// Whether an interpreter that lacks this import must block in some way that we would not see.
    pub is_needed: bool,
    pub wrapper: usize,
    /// Set before the wrapper is bound.
    pub real: &'static AtomicUsize,
}

/// Each body is given a closure that makes the real call.
macro_rules! wrappers {
    ($($(#[$only:meta])? $name:literal, $needed:literal: fn($($argument:ident: $Type:ty),*) |$call:ident| $body:block)*) => {
        pub fn all() -> Vec<Import> {
            vec![$($(#[$only])? {
                static REAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C-unwind" fn wrapper($($argument: $Type),*) -> c_int {
                    type Real = unsafe extern "C-unwind" fn($($Type),*) -> c_int;
                    // SAFETY: it is the function of this name, and our caller meant these arguments
                    // for it.
                    let $call = || unsafe { std::mem::transmute::<usize, Real>(REAL.load(Relaxed))($($argument),*) };
                    $body
                }
                Import { name: $name, is_needed: $needed, wrapper: wrapper as *const () as usize, real: &REAL }
            }),*]
        }
    };
}

wrappers! {
    // The GIL is waited for in turns of one switch interval.
    c"pthread_cond_timedwait", true:
    fn(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, deadline: *const timespec) |call| {
        // SAFETY: it has been checked to be the GIL's.
        let outcome = |_| match unsafe { gil::is_locked(condition.addr()) } {
            true => Outcome::Unfinished,
            false => Outcome::Woken,
        };
        match is_gil_condition(condition, 0) {
            true => timed((Cause::Gil, condition.addr()), call, outcome),
            false => call(),
        }
    }

    // A thread that was made to let go waits until another has taken over, and then for its next turn.
    c"pthread_cond_wait", true:
    fn(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) |call| {
        match is_gil_condition(condition, BETWEEN_GIL_CONDITIONS) {
            true => timed((Cause::Gil, condition.addr()), call, |_| Outcome::Unfinished),
            false => call(),
        }
    }

    // The GIL is let go or taken. Its mutex is held, so no other thread can have it meanwhile.
    c"pthread_cond_signal", true: fn(condition: *mut pthread_cond_t) |call| {
        if blocked_on(condition.addr()).load(Relaxed) > 0 {
            release(condition.addr(), gil_holder);
        }
        if MIN_TIMELINE_NS.load(Relaxed) != 0 {
            bookkeep(|waits| waits.note_handover());
        }
        note_detached_line(condition.addr());
        call()
    }

    c"sem_wait", true: fn(semaphore: *mut sem_t) |call| {
        // SAFETY: the real function asks the same of its caller.
        unsafe { semaphore_wait(semaphore, None, call) }
    }

    c"sem_timedwait", false: fn(semaphore: *mut sem_t, deadline: *const timespec) |call| {
        // SAFETY: the real function asks the same of its caller.
        unsafe { semaphore_wait(semaphore, Some((libc::CLOCK_REALTIME, deadline)), call) }
    }

    c"sem_clockwait", false: fn(semaphore: *mut sem_t, clock: clockid_t, deadline: *const timespec) |call| {
        // SAFETY: the real function asks the same of its caller.
        unsafe { semaphore_wait(semaphore, Some((clock, deadline)), call) }
    }

    c"sem_post", true: fn(semaphore: *mut sem_t) |call| {
        if blocked_on(semaphore.addr()).load(Relaxed) > 0 {
            release(semaphore.addr(), attached_state);
        }
        call()
    }

    // The last moment of `Thread.join`, from 3.13.
    c"pthread_join", false: fn(thread: libc::pthread_t, result: *mut *mut c_void) |call| {
        timed((Cause::Lock, NO_ADDRESS), call, |_| Outcome::Woken)
    }

    c"clock_nanosleep", true:
    fn(clock: clockid_t, flags: c_int, deadline: *const timespec, left: *mut timespec) |call| {
        timed((Cause::Sleep, NO_ADDRESS), call, |result| match (result, flags) {
            // SAFETY: the real function has just read it.
            (0, libc::TIMER_ABSTIME) => unsafe { timed_out(clock, deadline) },
            _ => Outcome::Woken,
        })
    }

    // Without a GIL a lock yields the processor for a while before it blocks. That is over at once
    // unless the machine is busy.
    #[cfg(Py_GIL_DISABLED)]
    c"sched_yield", false: fn() |call| {
        const NOTICEABLE_NS: u64 = 50_000;
        let (began, result) = (monotonic(), call());
        if monotonic() - began > NOTICEABLE_NS && attached_state() != 0 && IS_TIMING.load(Relaxed) {
            begin(Cause::Lock, NO_ADDRESS, Some(began));
            bookkeep(|waits| waits.end(Outcome::Unfinished));
        }
        result
    }
}
