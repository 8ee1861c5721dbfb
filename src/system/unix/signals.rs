//! Catches the signals that would otherwise end the process. What a handler needs is signal-safe.
//!
//! Python keeps its own table of handlers, so `signal.getsignal` goes on showing the default.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::processes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Someone wants the process gone.
    Termination,
    /// The process cannot go on.
    Crash,
    Other,
}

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

/// By number, the handler that each signal would have without us.
static UNDERNEATH: [AtomicUsize; 32] = [const { AtomicUsize::new(libc::SIG_DFL) }; _];

fn guarded() -> impl Iterator<Item = Signal> {
    GUARDED.into_iter().map(|(number, name, kind)| Signal { number, name, kind })
}

/// From now on `on_signal` hears of each signal that has its default action, with all others blocked.
/// Only the first function given counts.
pub fn guard(on_signal: fn(Signal, Interrupted)) {
    let _ = ON_SIGNAL.set(on_signal);
    let is_wanted = |it: &Signal| !processes::is_init() || it.kind != Kind::Other;
    for signal in guarded().filter(is_wanted).filter(|it| it.handler() == libc::SIG_DFL) {
        signal.guard_over(libc::SIG_DFL);
    }
}

/// For a library that tidies up on a signal only if it finds the default there. Its handler, which
/// must end the process, then has its turn after ours.
pub fn with_defaults(work: impl FnOnce()) {
    let ours: Vec<_> = guarded().filter(|signal| signal.is_caught_by_us()).collect();
    ours.iter().for_each(|signal| signal.restore());
    work();
    ours.iter().for_each(|signal| signal.guard_over(signal.handler()));
}

/// Lets the calling thread handle the overflow of its own stack.
pub fn give_spare_stack() {
    const BYTES: usize = 128 << 10;
    // SAFETY: a zeroed record is valid. The new stack is never freed or otherwise used.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        if libc::sigaltstack(null(), &mut stack) == 0 && stack.ss_flags == libc::SS_DISABLE {
            stack.ss_sp = Vec::<u8>::with_capacity(BYTES).leak().as_mut_ptr().cast();
            (stack.ss_size, stack.ss_flags) = (BYTES, 0);
            libc::sigaltstack(&stack, null_mut());
        }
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

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (Some(signal), Some(on_signal)) = (Signal::numbered(number), ON_SIGNAL.get()) else {
        return;
    };
    // SAFETY: it is called only if ours is the handler, when the record is the kernel's.
    let as_it_came = || match unsafe { (*info).si_code } {
        // One that `kill` has sent is no crash, whatever its name.
        SENT_BY_KILL if signal.kind == Kind::Crash => Signal { kind: Kind::Termination, ..signal },
        _ => signal,
    };
    keeping_errno(|| match signal.is_caught_by_us() {
        // SAFETY: unless another handler is passing the signal on, the context is the kernel's.
        true => on_signal(as_it_came(), unsafe { interrupted(context) }),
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

/// Has the kernel send a signal to this process, or to one thread of it. Says whether it will.
pub(super) fn send_after(number: c_int, thread: Option<u32>, delay: Duration) -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: zeroed records are valid, and each outlives the call that is given it.
    return unsafe {
        let (mut event, mut timer): (libc::sigevent, c_int) = (std::mem::zeroed(), 0);
        event.sigev_notify = thread.map_or(libc::SIGEV_SIGNAL, |_| libc::SIGEV_THREAD_ID);
        (event.sigev_signo, event.sigev_notify_thread_id) = (number, thread.unwrap_or(0) as c_int);
        let mut time: libc::itimerspec = std::mem::zeroed();
        time.it_value.tv_nsec = delay.subsec_nanos().max(1) as _;
        let (clock, old) = (libc::CLOCK_MONOTONIC, null_mut::<c_void>());
        libc::syscall(libc::SYS_timer_create, clock, &raw mut event, &raw mut timer) == 0
            && libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const time, old) == 0
    };
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (number, thread, delay);
        false
    }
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

/// Drops those of a blocked signal that are waiting for the calling thread.
#[cfg(target_os = "linux")]
pub(super) fn drop_pending(number: c_int) {
    // SAFETY: zeroed records are valid, and a time of zero means not to wait.
    unsafe {
        let (mut set, at_once) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, number);
        while libc::sigtimedwait(&set, null_mut(), &at_once) == number {}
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

    fn guard_over(self, handler: libc::sighandler_t) {
        UNDERNEATH[self.number as usize].store(handler, SeqCst);
        install(self.number, handle);
    }

    fn restore(self) {
        // SAFETY: the handler is one that the signal has had.
        unsafe { libc::signal(self.number, UNDERNEATH[self.number as usize].load(SeqCst)) };
    }

    pub fn send_again_after(self, delay: Duration) {
        send_after(self.number, None, delay);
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
            self.restore();
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
            libc::raise(self.number);
        }
        processes::exit_at_once(128 + self.number)
    }
}
