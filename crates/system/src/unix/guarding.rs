//! Puts our signal handlers in place, and hides them from the program.
//!
//! C code decides what to do by the action that it finds: SDL installs its handler only over the
//! default, and others call or restore whatever was there. So `sigaction` and its kin are interposed.
//! They report the default action where ours is, and put ours back when the default is restored.
//! The kernel itself restores the default for a one-shot handler (`SA_RESETHAND`), so such a handler
//! is called through a wrapper that puts ours back first.
//! All that the wrappers do is signal-safe, as the real functions are.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use libc::{SIG_DFL, sighandler_t};

use super::signals::{self, Interrupted, Signal};
use crate::interposing::interpose;
use crate::memory::Pages;

const SPARE_STACK_BYTES: usize = 1 << 20;

static IS_INTERPOSED: AtomicBool = AtomicBool::new(false);
/// A child has its parent's memory, and after `vfork` even shares it, but is not guarded.
static GUARDED_PID: AtomicU32 = AtomicU32::new(0);
static SPARE_STACK: AtomicUsize = AtomicUsize::new(0);
/// By signal number, the flags and the mask of the default action that ours has replaced.
static DEFAULTS: [(AtomicI32, AtomicU64); 65] =
    [const { (AtomicI32::new(0), AtomicU64::new(0)) }; _];

/// By number, the program's handler that [`call_one_shot`] stands in for.
static ONE_SHOTS: [AtomicUsize; 65] = [const { AtomicUsize::new(SIG_DFL) }; _];

/// A handler may throw a C++ exception. One that takes a single argument ignores the others.
type ProgramHandler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);

unsafe extern "C" {
    fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t;
}

/// A wrapper for a function that sets a handler, and gives the one before.
macro_rules! like_signal {
    ($real:path) => {{
        unsafe extern "C" fn wrapper(number: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the arguments are the caller's, for this same function.
            let before = unsafe { $real(number, handler) };
            let before = as_program_set_it(number, before);
            guard_again(number);
            before
        }
        wrapper as *const ()
    }};
}

/// Interposes the functions that change signal actions, and returns whether that worked. Call it once,
/// before the program runs. Forks inherit the result.
pub fn prepare() -> bool {
    let wrappers = [
        (c"sigaction", change_action as *const ()),
        (c"sigaltstack", change_stack as *const ()),
        (c"abort", abort as *const ()),
        (c"signal", like_signal!(libc::signal)),
        (c"sysv_signal", like_signal!(sysv_signal)),
        (c"sigset", like_signal!(sigset)),
    ];
    // SAFETY: each has its function's signature and behaviour, and Python never unloads us. The
    // interpreter is starting, so nothing else is loading libraries.
    let is_done = unsafe { interpose(&wrappers.map(|(name, it)| (name, it.addr()))) }.is_some();
    IS_INTERPOSED.store(is_done, SeqCst);
    is_done
}

/// From now on `on_signal` is called for each signal that has its default action, with all others blocked.
/// Only the first function given counts. Does nothing unless [`prepare`] has succeeded.
pub fn guard(on_signal: fn(Signal, Interrupted)) {
    if IS_INTERPOSED.load(SeqCst) {
        signals::listen(on_signal);
        GUARDED_PID.store(std::process::id(), SeqCst);
        give_spare_stack();
        Signal::all().for_each(guard_one);
    }
}

fn guard_again(number: c_int) {
    if GUARDED_PID.load(SeqCst) == std::process::id()
        && let Some(signal) = Signal::numbered(number)
    {
        signals::keeping_errno(|| guard_one(signal));
    }
}

/// The handler that the program would find in place of `installed`, without the profiler.
fn as_program_set_it(number: c_int, installed: sighandler_t) -> sighandler_t {
    if signals::is_ours(installed) {
        SIG_DFL
    } else if installed == one_shot_wrapper() {
        ONE_SHOTS[number as usize].load(SeqCst)
    } else {
        installed
    }
}

fn one_shot_wrapper() -> sighandler_t {
    call_one_shot as ProgramHandler as sighandler_t
}

unsafe extern "C-unwind" fn call_one_shot(
    number: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let handler = ONE_SHOTS[number as usize].load(SeqCst);
    guard_again(number);
    // SAFETY: the program's handler was stored before this one was installed in its place, with
    // the same flags, so the arguments are those that it would have had.
    unsafe { std::mem::transmute::<usize, ProgramHandler>(handler)(number, info, context) }
}

/// The kernel reads only the first word of a mask.
fn mask_of(action: &mut libc::sigaction) -> &mut u64 {
    // SAFETY: a mask is an array of such words.
    unsafe { &mut *(&raw mut action.sa_mask).cast() }
}

fn guard_one(signal: Signal) {
    if !signal.is_worth_guarding() {
        return;
    }
    let (found, index) = (signal.action(), signal.number as usize);
    let handler = found.sa_sigaction;
    let mut replaced = found;
    if handler == SIG_DFL {
        replaced = signal.catch();
        let (flags, mask) = &DEFAULTS[index];
        flags.store(replaced.sa_flags, SeqCst);
        mask.store(*mask_of(&mut replaced), SeqCst);
    } else if found.sa_flags & libc::SA_RESETHAND != 0
        && ![libc::SIG_IGN, one_shot_wrapper()].contains(&handler)
    {
        ONE_SHOTS[index].store(handler, SeqCst);
        let wrapped = libc::sigaction { sa_sigaction: one_shot_wrapper(), ..found };
        // SAFETY: both records are valid, and the wrapper calls the program's handler.
        unsafe { libc::sigaction(signal.number, &wrapped, &mut replaced) };
    }
    if replaced.sa_sigaction != handler {
        // SAFETY: it is the action that another thread has just installed.
        unsafe { libc::sigaction(signal.number, &replaced, null_mut()) };
    }
}

unsafe extern "C" fn change_action(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: each pointer is null or valid, as the real function needs. They may be the same.
    unsafe {
        let status = libc::sigaction(number, new, old);
        if status == 0
            && let Some(old) = old.as_mut()
        {
            if signals::is_ours(old.sa_sigaction)
                && let Some((flags, mask)) = DEFAULTS.get(number as usize)
            {
                old.sa_flags = flags.load(SeqCst);
                *mask_of(old) = mask.load(SeqCst);
            }
            old.sa_sigaction = as_program_set_it(number, old.sa_sigaction);
        }
        if status == 0 && !new.is_null() {
            guard_again(number);
        }
        status
    }
}

/// If the program's handler returns, the C library restores the default action past our wrappers.
/// So this takes the same steps first, and leaves our handler for the second signal.
extern "C" fn abort() -> ! {
    // SAFETY: the real `abort` makes these same calls.
    unsafe {
        if GUARDED_PID.load(SeqCst) == std::process::id() {
            signals::unblock(libc::SIGABRT);
            libc::raise(libc::SIGABRT);
            libc::signal(libc::SIGABRT, SIG_DFL);
            guard_again(libc::SIGABRT);
        }
        libc::abort()
    }
}

/// Lets the calling thread handle the overflow of its own stack.
fn give_spare_stack() {
    // SAFETY: a zeroed record is valid. The new stack is never freed or otherwise used.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        if libc::sigaltstack(null(), &mut stack) == 0
            && stack.ss_flags == libc::SS_DISABLE
            && let Some(pages) = Pages::new(SPARE_STACK_BYTES)
        {
            stack.ss_sp = pages.leak().as_ptr().cast();
            (stack.ss_size, stack.ss_flags) = (SPARE_STACK_BYTES, 0);
            SPARE_STACK.store(stack.ss_sp.addr(), SeqCst);
            libc::sigaltstack(&stack, null_mut());
        }
    }
}

unsafe extern "C" fn change_stack(new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int {
    // SAFETY: the arguments are the caller's, and the kernel has filled the record if it succeeds.
    unsafe {
        let status = libc::sigaltstack(new, old);
        if status == 0 && !old.is_null() && (*old).ss_sp.addr() == SPARE_STACK.load(SeqCst) {
            *old = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        }
        status
    }
}
