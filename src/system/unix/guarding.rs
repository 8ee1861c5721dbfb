//! Puts our signal handlers in place, and keeps them from the program's sight.
//!
//! C code decides what to do by the action that it finds: SDL installs its handler only over the
//! default, and others call or restore whatever was there. So `sigaction` and its kin are interposed.
//! They report the default action where ours is, and put ours back when the default is restored.
//! Where they cannot be interposed, no handler is installed.

use super::signals::{Interrupted, Signal};

/// Has the functions that change signals interposed, and says whether they are. Call it once, before
/// the program runs. Forks inherit the result.
pub fn prepare() -> bool {
    #[cfg(can_rebind)]
    return wrappers::install();
    #[cfg(not(can_rebind))]
    false
}

/// From now on `on_signal` hears of each signal that has its default action, with all others blocked.
/// Only the first function given counts. It does nothing unless [`prepare`] has succeeded.
pub fn guard(on_signal: fn(Signal, Interrupted)) {
    #[cfg(can_rebind)]
    wrappers::guard(on_signal);
    let _ = on_signal;
}

/// All that the wrappers do is signal-safe, as the real functions are.
#[cfg(can_rebind)]
mod wrappers {
    use std::ffi::c_int;
    use std::ptr::{null, null_mut};
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

    use libc::{SIG_DFL, sighandler_t};

    use super::super::signals::{self, Interrupted, Signal};
    use crate::memory::Pages;
    use crate::system::interposing::interpose;

    const SPARE_STACK_BYTES: usize = 1 << 20;

    static IS_INTERPOSED: AtomicBool = AtomicBool::new(false);
    /// A child has its parent's memory, and after `vfork` even shares it, but is not guarded.
    static GUARDED_PID: AtomicU32 = AtomicU32::new(0);
    static SPARE_STACK: AtomicUsize = AtomicUsize::new(0);
    /// By number, the flags and the mask of the default action that ours has taken the place of.
    static DEFAULTS: [(AtomicI32, AtomicU64); 65] =
        [const { (AtomicI32::new(0), AtomicU64::new(0)) }; _];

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
                if handler == SIG_DFL {
                    guard_again(number);
                }
                if signals::is_ours(before) { SIG_DFL } else { before }
            }
            wrapper as *const ()
        }};
    }

    pub fn install() -> bool {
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

    pub fn guard(on_signal: fn(Signal, Interrupted)) {
        if IS_INTERPOSED.load(SeqCst) {
            signals::listen(on_signal);
            GUARDED_PID.store(std::process::id(), SeqCst);
            give_spare_stack();
            Signal::all().for_each(guard_if_default);
        }
    }

    fn guard_again(number: c_int) {
        let is_guarded = GUARDED_PID.load(SeqCst) == std::process::id();
        Signal::numbered(number).filter(|_| is_guarded).into_iter().for_each(guard_if_default);
    }

    /// The kernel reads only the first word of a mask.
    fn mask_of(action: &mut libc::sigaction) -> &mut u64 {
        // SAFETY: a mask is an array of such words.
        unsafe { &mut *(&raw mut action.sa_mask).cast() }
    }

    fn guard_if_default(signal: Signal) {
        if !signal.is_worth_guarding() || signal.handler() != SIG_DFL {
            return;
        }
        let mut before = signal.catch();
        if before.sa_sigaction == SIG_DFL {
            let (flags, mask) = &DEFAULTS[signal.number as usize];
            flags.store(before.sa_flags, SeqCst);
            mask.store(*mask_of(&mut before), SeqCst);
        } else {
            // SAFETY: it is the action that another thread has just installed.
            unsafe { libc::sigaction(signal.number, &before, null_mut()) };
        }
    }

    unsafe extern "C" fn change_action(
        number: c_int,
        new: *const libc::sigaction,
        old: *mut libc::sigaction,
    ) -> c_int {
        // SAFETY: each pointer is null or valid, as the real function needs. They may be the same.
        unsafe {
            let sets_default = !new.is_null() && (*new).sa_sigaction == SIG_DFL;
            let status = libc::sigaction(number, new, old);
            if status == 0
                && let Some(old) = old.as_mut().filter(|it| signals::is_ours(it.sa_sigaction))
                && let Some((flags, mask)) = DEFAULTS.get(number as usize)
            {
                (old.sa_sigaction, old.sa_flags) = (SIG_DFL, flags.load(SeqCst));
                *mask_of(old) = mask.load(SeqCst);
            }
            if status == 0 && sets_default {
                guard_again(number);
            }
            status
        }
    }

    /// If the program's handler returns, the C library restores the default action past our wrappers.
    /// So this takes the same steps first, and leaves our handler for the second signal.
    extern "C" fn abort() -> ! {
        // SAFETY: a zeroed set is valid, and `abort` makes these same calls.
        unsafe {
            if GUARDED_PID.load(SeqCst) == std::process::id() {
                let mut only_this = std::mem::zeroed();
                libc::sigaddset(&mut only_this, libc::SIGABRT);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &only_this, null_mut());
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
}
