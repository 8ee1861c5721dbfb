//! The signals that would end the process, and our handler for them. What that needs is signal-safe.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

use super::processes;
#[cfg(target_os = "linux")]
use super::timers;
pub use crate::signal_types::{Interrupted, Kind, Signal};

const GUARDED: [(c_int, &str, Kind); 19] = [
    (libc::SIGTERM, "SIGTERM", Kind::Termination),
    (libc::SIGHUP, "SIGHUP", Kind::Termination),
    (libc::SIGQUIT, "SIGQUIT", Kind::Termination),
    (libc::SIGINT, "SIGINT", Kind::Other),
    (libc::SIGPIPE, "SIGPIPE", Kind::Other),
    (libc::SIGALRM, "SIGALRM", Kind::Other),
    (libc::SIGVTALRM, "SIGVTALRM", Kind::Other),
    (libc::SIGPROF, "SIGPROF", Kind::Other),
    (libc::SIGUSR1, "SIGUSR1", Kind::Other),
    (libc::SIGUSR2, "SIGUSR2", Kind::Other),
    (libc::SIGXCPU, "SIGXCPU", Kind::Other),
    (libc::SIGXFSZ, "SIGXFSZ", Kind::Other),
    (libc::SIGSYS, "SIGSYS", Kind::Crash),
    (libc::SIGTRAP, "SIGTRAP", Kind::Crash),
    (libc::SIGABRT, "SIGABRT", Kind::Crash),
    (libc::SIGSEGV, "SIGSEGV", Kind::Crash),
    (libc::SIGBUS, "SIGBUS", Kind::Crash),
    (libc::SIGILL, "SIGILL", Kind::Crash),
    (libc::SIGFPE, "SIGFPE", Kind::Crash),
];

const SENT_BY_KILL: c_int = if cfg!(target_os = "linux") { 0 } else { 0x10001 };

pub(super) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static ON_SIGNAL: OnceLock<fn(Signal, Interrupted)> = OnceLock::new();

/// Sets the function that is called for a caught signal. Only the first function given counts.
pub(super) fn listen(on_signal: fn(Signal, Interrupted)) {
    let _ = ON_SIGNAL.set(on_signal);
}

pub(super) fn is_ours(handler: libc::sighandler_t) -> bool {
    handler == handle as Handler as libc::sighandler_t
}

/// Returns the action that the signal had.
pub(super) fn install(number: c_int, handler: Handler) -> libc::sigaction {
    // SAFETY: zeroed actions and a full mask are valid, and our handlers do only what is safe in one.
    unsafe {
        let [mut action, mut before]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = handler as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // Unlike `sigfillset`, this includes the C library's own signals. No program can block those,
        // so the mask shows that a thread is in our handler.
        (&raw mut action.sa_mask).write_bytes(0xff, 1);
        libc::sigaction(number, &action, &mut before);
        before
    }
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (Some(signal), Some(on_signal)) = (Signal::numbered(number), ON_SIGNAL.get()) else {
        return;
    };
    // Code that found this handler by a raw system call, and chains to it, expects the default action.
    if !signal.is_caught_by_us() {
        return keeping_errno(|| on_signal(signal, Interrupted::Running));
    }
    // SAFETY: ours is the installed handler, so the arguments are the kernel's.
    let (info, interrupted) = unsafe { (&*info, interrupted(context)) };
    let signal = match info.si_code {
        // A signal that `kill` has sent is no crash, whatever its name.
        SENT_BY_KILL if signal.kind == Kind::Crash => Signal { kind: Kind::Termination, ..signal },
        _ => signal,
    };
    keeping_errno(|| {
        #[cfg(target_os = "linux")]
        timers::delete(info);
        on_signal(signal, interrupted);
    });
}

pub(super) fn keeping_errno(work: impl FnOnce()) {
    let before = errno::errno();
    work();
    errno::set_errno(before);
}

/// # Safety
/// `context` must be null, or what the kernel gave a handler.
pub(super) unsafe fn interrupted(context: *mut c_void) -> Interrupted {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    // SAFETY: the caller's promise.
    if let Some(context) = unsafe { context.cast::<libc::ucontext_t>().as_ref() } {
        // A system call leaves the address after it in RCX. One that was cut short has failed, or
        // the kernel has stepped back over it so that it starts again.
        let [next, after_call, result] = [libc::REG_RIP, libc::REG_RCX, libc::REG_RAX]
            .map(|register| context.uc_mcontext.gregs[register as usize]);
        if matches!((after_call.wrapping_sub(next), result), (0, ..0) | (2, _)) {
            return Interrupted::Waiting;
        }
    }
    let _ = context;
    Interrupted::Running
}

/// Whether one of the signals that we guard is waiting, because every thread blocks it.
pub fn is_any_pending() -> bool {
    // SAFETY: a zeroed set is valid, and is the place for the answer.
    unsafe {
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending) == 0
            && Signal::all().any(|signal| libc::sigismember(&pending, signal.number) == 1)
    }
}

pub(crate) fn set_of(number: c_int) -> libc::sigset_t {
    // SAFETY: a zeroed set is valid and empty.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, number);
        set
    }
}

pub(super) fn unblock(number: c_int) {
    // SAFETY: the set is valid.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(number), null_mut()) };
}

/// Discards the instances of a blocked signal that are pending for the calling thread.
#[cfg(target_os = "linux")]
pub(super) fn drop_pending(number: c_int) {
    // SAFETY: zeroed records are valid, and a time of zero means not to wait.
    unsafe {
        let (mut info, at_once) = std::mem::zeroed();
        while libc::sigtimedwait(&set_of(number), &mut info, &at_once) == number {
            timers::delete(&info);
        }
    }
}

impl Signal {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        #[cfg(target_os = "linux")]
        let rare = [libc::SIGIO, libc::SIGPWR, libc::SIGSTKFLT]
            .into_iter()
            .chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        #[cfg(not(target_os = "linux"))]
        let rare = [].into_iter();
        let all = GUARDED.into_iter().chain(rare.map(|number| (number, "a signal", Kind::Other)));
        all.map(|(number, name, kind)| Self { number, name, kind })
    }

    /// `None` for a signal that we do not guard.
    pub fn numbered(number: c_int) -> Option<Self> {
        Self::all().find(|signal| signal.number == number)
    }

    /// The kernel spares pid 1 the signals that it has no handler for, so few of them mean an end.
    pub(super) fn is_worth_guarding(self) -> bool {
        !processes::is_init() || self.kind != Kind::Other
    }

    pub(super) fn action(self) -> libc::sigaction {
        // SAFETY: a zeroed action is valid, and is the place for the answer.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(self.number, null(), &mut action);
            action
        }
    }

    /// Installs our handler, and returns the previous action.
    pub(super) fn catch(self) -> libc::sigaction {
        install(self.number, handle)
    }

    pub fn send_again_after(self, delay: Duration) {
        #[cfg(target_os = "linux")]
        timers::send_after(self.number, None, delay);
        let _ = delay;
    }

    pub fn is_caught_by_us(self) -> bool {
        is_ours(self.action().sa_sigaction)
    }

    /// Ends the process as the signal would have without us.
    pub fn die(self) -> ! {
        // SAFETY: these calls are safe even in a handler.
        unsafe {
            libc::signal(self.number, libc::SIG_DFL);
            unblock(self.number);
            libc::raise(self.number);
        }
        processes::exit_at_once(128 + self.number)
    }
}
