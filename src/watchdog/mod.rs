//! For `yrs run`: a native thread that saves at intervals, and when SIGTERM is about to kill the
//! process.
//!
//! A Python signal handler would show in `signal.getsignal`, and would not run while the main
//! thread sits in C code. A `threading.Thread` would show in `threading.enumerate`.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::hook::cpython::door;
use crate::hook::exclude_this_thread;

/// How long a terminated process waits for the GIL, or a slow disk, before it dies unsaved.
const PATIENCE: Duration = Duration::from_secs(10);

/// The process that SIGTERM was sent to, which a forked child must not take for itself.
static TERMINATED: AtomicU32 = AtomicU32::new(0);
static STOPPING: AtomicBool = AtomicBool::new(false);

fn was_terminated() -> bool {
    TERMINATED.load(SeqCst) == std::process::id()
}

pub struct Watchdog {
    thread: JoinHandle<()>,
    process: u32,
}

impl Watchdog {
    /// Calls `tick` after `first` and then at that interval, and `last_words` on SIGTERM.
    pub fn start(
        schedule: Option<(Duration, Duration)>,
        tick: Py<PyAny>,
        last_words: Py<PyAny>,
    ) -> std::io::Result<Self> {
        STOPPING.store(false, SeqCst);
        platform::adopt_process();
        let thread = platform::spawn_without_signals(move || {
            let mut due = schedule.map(|(first, _)| Instant::now() + first);
            while !was_terminated() {
                if STOPPING.load(SeqCst) {
                    return;
                }
                if due.is_some_and(|due| due <= Instant::now()) {
                    call(&tick);
                    due = schedule.map(|(_, interval)| Instant::now() + interval);
                } else {
                    platform::wait(due.map(|due| due.saturating_duration_since(Instant::now())));
                }
            }
            let _executioner = std::thread::Builder::new().spawn(|| {
                std::thread::sleep(PATIENCE);
                platform::terminate();
            });
            call(&last_words);
            platform::terminate();
        })?;
        Ok(Self { thread, process: std::process::id() })
    }

    /// A SIGTERM from now on waits for the next watchdog, or for [`release_sigterm`].
    pub fn stop(self, py: Python<'_>) {
        if self.process != std::process::id()
            || self.thread.thread().id() == std::thread::current().id()
        {
            return std::mem::forget(self);
        }
        STOPPING.store(true, SeqCst);
        platform::wake();
        py.detach(|| {
            let _ = self.thread.join();
            platform::wait_until_gone();
        });
    }
}

fn call(function: &Py<PyAny>) {
    exclude_this_thread();
    Python::try_attach(|py| {
        door::call(function.bind(py), [])
            .map_err(|error| error.write_unraisable(py, None))
            .map(drop)
    });
}

/// Catches SIGTERM if it would otherwise kill the process outright.
pub use platform::guard_sigterm;

/// Lets SIGTERM kill the process again, and does so now if one has arrived meanwhile.
pub fn release_sigterm() {
    platform::unguard_sigterm();
    if was_terminated() {
        platform::terminate();
    }
}

#[cfg(unix)]
mod platform {
    use std::ffi::c_int;

    use super::*;

    /// A daemon may close every descriptor, so the thread is not woken through a pipe.
    static WAKE_UPS: AtomicU32 = AtomicU32::new(0);
    /// The process that has a watchdog. A child forked from C code does not.
    static OWNER: AtomicU32 = AtomicU32::new(0);
    static THREAD_ID: AtomicU32 = AtomicU32::new(0);

    pub fn adopt_process() {
        OWNER.store(std::process::id(), SeqCst);
    }

    /// Safe in a signal handler.
    pub fn wake() {
        WAKE_UPS.store(1, SeqCst);
        #[cfg(target_os = "linux")]
        // SAFETY: the address is that of a static 32-bit word.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                WAKE_UPS.as_ptr(),
                libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG,
                1,
            );
        }
    }

    pub fn wait(timeout: Option<Duration>) {
        let timeout = timeout.unwrap_or(Duration::MAX).min(Duration::from_secs(3600));
        #[cfg(target_os = "linux")]
        // SAFETY: the address is that of a static 32-bit word, and `timeout` outlives the call.
        unsafe {
            let timeout = libc::timespec {
                tv_sec: timeout.as_secs() as _,
                tv_nsec: timeout.subsec_nanos() as _,
            };
            let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
            libc::syscall(libc::SYS_futex, WAKE_UPS.as_ptr(), operation, 0, &raw const timeout);
        }
        #[cfg(not(target_os = "linux"))]
        std::thread::sleep(timeout.min(Duration::from_millis(10)));
        WAKE_UPS.store(0, SeqCst);
    }

    /// The program's signals must go on interrupting the program's own threads.
    pub fn spawn_without_signals(
        work: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        let work = || {
            #[cfg(target_os = "linux")]
            // SAFETY: the call takes no arguments.
            THREAD_ID.store(unsafe { libc::syscall(libc::SYS_gettid) } as u32, SeqCst);
            work();
        };
        // SAFETY: both sets are valid, and the caller's mask is put back.
        unsafe {
            let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let thread = std::thread::Builder::new().name("yrs-watchdog".into()).spawn(work);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            thread
        }
    }

    /// A joined thread lingers for a moment, during which `os.fork` would warn about threads.
    pub fn wait_until_gone() {
        let task = format!("/proc/self/task/{}", THREAD_ID.load(SeqCst));
        let deadline = Instant::now() + Duration::from_millis(100);
        while std::path::Path::new(&task).exists() && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }

    extern "C" fn on_sigterm(_signal: c_int) {
        if OWNER.load(SeqCst) != std::process::id() {
            return terminate();
        }
        TERMINATED.store(std::process::id(), SeqCst);
        wake();
    }

    fn replace_handler(from: libc::sighandler_t, to: libc::sighandler_t) {
        // SAFETY: zeroed actions are valid, and our handler does only what is safe in one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGTERM, std::ptr::null(), &mut action);
            if action.sa_sigaction == from {
                (action.sa_sigaction, action.sa_flags) = (to, libc::SA_RESTART);
                libc::sigaction(libc::SIGTERM, &action, std::ptr::null_mut());
            }
        }
    }

    pub fn guard_sigterm() {
        replace_handler(libc::SIG_DFL, on_sigterm as *const () as libc::sighandler_t);
    }

    pub fn unguard_sigterm() {
        replace_handler(on_sigterm as *const () as libc::sighandler_t, libc::SIG_DFL);
    }

    /// Dies of SIGTERM, as the process would have without us.
    pub fn terminate() {
        // SAFETY: these calls are safe even in a signal handler, and the set is valid.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGTERM);
            libc::signal(libc::SIGTERM, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
            libc::raise(libc::SIGTERM);
        }
    }
}

/// Windows ends a process without telling it, so only the intervals apply.
#[cfg(not(unix))]
mod platform {
    use super::*;

    pub fn wait(timeout: Option<Duration>) {
        std::thread::sleep(timeout.unwrap_or(Duration::MAX).min(Duration::from_millis(10)));
    }

    pub fn spawn_without_signals(
        work: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        std::thread::Builder::new().name("yrs-watchdog".into()).spawn(work)
    }

    pub fn adopt_process() {}
    pub fn wake() {}
    pub fn wait_until_gone() {}
    pub fn guard_sigterm() {}
    pub fn unguard_sigterm() {}
    pub fn terminate() {}
}
