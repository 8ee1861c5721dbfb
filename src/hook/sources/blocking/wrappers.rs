//! What the wrappers of the system's blocking functions are made of.
//!
//! Each behaves as the real one does, `errno` included. They run detached, and during finalization. A
//! cancelled thread unwinds through them, so none holds anything across the real call.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use pyo3::ffi;
use yrs_model::{Cause, StackTrace};
use yrs_recorder::waits::Outcome;
use yrs_system::clock::{CpuClock, Wait, monotonic};

use crate::hook::cpython::stack_traces::{FrozenStack, StackTraceCache};
use crate::hook::cpython::{attached_state, contain, gil, is_finalizing};
use crate::hook::state::own_thread;
use crate::hook::state::wait_source::IS_TIMING;
use crate::hook::state::wait_state::RegisteredThread;

/// The address of the condition variable that is signalled when the GIL is released, or zero until that is known.
pub static GIL_CONDITION: AtomicUsize = AtomicUsize::new(0);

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
pub const NO_ADDRESS: usize = 0;

#[inline(always)]
pub fn blocked_on(address: usize) -> &'static AtomicU32 {
    &BLOCKED[address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56]
}

/// Starts or stops noting each release of these addresses, as if a thread were blocked on them.
#[cfg(can_listen)]
pub fn watch(addresses: &[usize], is_watched: bool) {
    for count in addresses.iter().map(|&address| blocked_on(address)) {
        count.fetch_add(if is_watched { 1 } else { u32::MAX }, Relaxed);
    }
}

/// Runs a wrapper's own bookkeeping, without disturbing `errno` or unwinding.
pub fn bookkeep(work: impl FnOnce(&Arc<RegisteredThread>)) {
    let errno = errno::errno();
    contain(|| {
        if let Some(waits) = RegisteredThread::own() {
            work(&waits);
        }
    });
    errno::set_errno(errno);
}

/// Of one turn of waiting for the GIL.
///
/// # Safety
/// `condition` must be the GIL's.
pub unsafe fn gil_outcome(condition: usize) -> Outcome {
    // SAFETY: the caller's promise.
    if unsafe { gil::is_locked(condition) } { Outcome::Unfinished } else { Outcome::Woken }
}

pub fn own_state() -> usize {
    // SAFETY: it only reads a value of this thread's, and gives null once Python has finalized.
    unsafe { ffi::PyGILState_GetThisThreadState() }.addr()
}

pub fn begin(cause: Cause, address: usize, began: Option<u64>) {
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
pub fn timed<R: Copy>(
    (cause, address): (Cause, usize),
    call: impl FnOnce() -> R,
    outcome: impl FnOnce(R) -> Outcome,
) -> R {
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
pub fn release(address: usize, excluding: fn() -> usize) {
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

pub fn gil_holder() -> usize {
    let condition = GIL_CONDITION.load(Relaxed);
    // SAFETY: the address has been checked to lie well within the interpreter's static data.
    if condition == 0 { 0 } else { unsafe { gil::last_holder(condition) } }
}

/// The calling thread has taken back the GIL that has this condition variable.
///
/// # Safety
/// As for [`gil::last_holder`].
#[inline(always)]
pub unsafe fn note_attached(condition: usize) {
    let place = || {
        let state = own_state();
        // SAFETY: the caller's promise.
        let has_gil =
            state != 0 && state == unsafe { gil::last_holder(condition) } && !is_finalizing();
        // SAFETY: it is this thread's, and in use. Only finalization would clear it from outside.
        has_gil.then(|| unsafe { FrozenStack::at(state) }.innermost_line())?
    };
    contain(|| own_thread::note_attached(place));
}

/// Windows' last error, as it would be without a wrapper. Merely reading a thread-local can clear it there.
pub struct LastError(Option<Cell<errno::Errno>>);

impl LastError {
    #[inline(always)]
    pub fn save() -> Self {
        Self(cfg!(windows).then(|| errno::errno().into()))
    }

    #[inline(always)]
    pub fn update_by<R>(&self, real: impl FnOnce() -> R) -> R {
        self.restore_after(|| ());
        let result = real();
        self.0.iter().for_each(|it| it.set(errno::errno()));
        result
    }

    #[inline(always)]
    pub fn restore_after<R>(&self, work: impl FnOnce() -> R) -> R {
        let result = work();
        self.0.iter().for_each(|it| errno::set_errno(it.get()));
        result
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
    ($($(#[$only:meta])? $name:literal, $needed:literal: fn($($argument:ident: $Type:ty),*) -> $Result:ty, |$call:ident| $body:block)*) => {
        pub fn all() -> Vec<Import> {
            vec![$($(#[$only])? {
                static REAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C-unwind" fn wrapper($($argument: $Type),*) -> $Result {
                    type Real = unsafe extern "C-unwind" fn($($Type),*) -> $Result;
                    // Our caller has read its import slot, which was written after `REAL`. ARM keeps that order only if told to.
                    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
                    // SAFETY: it is the function of this name, and our caller meant these arguments
                    // for it.
                    let real = || unsafe { std::mem::transmute::<usize, Real>(REAL.load(Relaxed))($($argument),*) };
                    let error = LastError::save();
                    let $call = || error.update_by(real);
                    error.restore_after(|| $body)
                }
                Import { name: $name, is_needed: $needed, wrapper: wrapper as *const () as usize, real: &REAL }
            }),*]
        }
    };
}

pub(super) use wrappers;
