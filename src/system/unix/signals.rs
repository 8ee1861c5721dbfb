//! Catches the signals that would otherwise end the process. All of it is signal-safe.
//!
//! Python keeps its own table of handlers, so `signal.getsignal` goes on showing the default.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::processes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Someone wants the process gone.
    Termination,
    /// The process cannot go on.
    Crash,
    Other,
}

const GUARDED: [(c_int, &str, Kind); 16] = [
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
    (libc::SIGABRT, "SIGABRT", Kind::Crash),
    (libc::SIGSEGV, "SIGSEGV", Kind::Crash),
    (libc::SIGBUS, "SIGBUS", Kind::Crash),
    (libc::SIGILL, "SIGILL", Kind::Crash),
    (libc::SIGFPE, "SIGFPE", Kind::Crash),
];

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    pub name: &'static str,
    pub kind: Kind,
}

/// What a thread was doing when a signal stopped it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interrupted {
    Waiting,
    Running,
}

pub(super) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static ON_SIGNAL: OnceLock<fn(Signal, Interrupted)> = OnceLock::new();

fn guarded() -> impl Iterator<Item = Signal> {
    GUARDED.into_iter().map(|(number, name, kind)| Signal { number, name, kind })
}

/// From now on `on_signal` hears of each signal that has its default action, with all others blocked.
/// Only the first function given counts.
pub fn guard(on_signal: fn(Signal, Interrupted)) {
    let _ = ON_SIGNAL.set(on_signal);
    let is_wanted = |it: &Signal| !processes::is_init() || it.kind == Kind::Termination;
    for signal in guarded().filter(is_wanted).filter(|it| it.handler() == libc::SIG_DFL) {
        install(signal.number, handle);
    }
}

pub(super) fn install(number: c_int, handler: Handler) {
    // SAFETY: a zeroed action is valid, and our handlers do only what is safe in one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigfillset(&mut action.sa_mask);
        libc::sigaction(number, &action, null_mut());
    }
}

extern "C" fn handle(number: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let (Some(signal), Some(on_signal)) = (Signal::numbered(number), ON_SIGNAL.get()) else {
        return;
    };
    keeping_errno(|| match signal.is_caught_by_us() {
        // SAFETY: unless another handler is passing the signal on, the context is the kernel's.
        true => on_signal(signal, unsafe { interrupted(context) }),
        // A later handler calls the one before it, where it would have skipped the default.
        false if signal.kind != Kind::Crash => {}
        false => signal.die(),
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
            && guarded().any(|signal| libc::sigismember(&pending, signal.number) == 1)
    }
}

impl Signal {
    /// `None` for one that we do not guard.
    pub fn numbered(number: c_int) -> Option<Self> {
        guarded().find(|signal| signal.number == number)
    }

    fn handler(self) -> libc::sighandler_t {
        // SAFETY: a zeroed action is valid, and is the place for the answer.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(self.number, null(), &mut action);
            action.sa_sigaction
        }
    }

    pub fn is_caught_by_us(self) -> bool {
        self.handler() == handle as Handler as libc::sighandler_t
    }

    /// By the calling thread.
    pub fn is_blocked(self) -> bool {
        // SAFETY: a zeroed set is valid, and is the place for the answer.
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut blocked);
            libc::sigismember(&blocked, self.number) == 1
        }
    }

    /// Ends the process as the signal would have without us.
    pub fn die(self) -> ! {
        // SAFETY: a zeroed set is valid, and these calls are safe even in a handler.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, self.number);
            libc::signal(self.number, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
            libc::raise(self.number);
        }
        processes::exit_at_once(128 + self.number)
    }
}
