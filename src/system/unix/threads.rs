//! Threads of our own, which the program's signals pass by.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// Runs `work` with every signal blocked. A thread that it starts stays so.
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is valid.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }
    // SAFETY: zeroed sets are valid.
    let _restore = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        Restore(before)
    };
    work()
}

/// The kernel's id for the calling thread, or zero. Signal-safe.
pub fn id() -> u32 {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no arguments.
    return unsafe { libc::syscall(libc::SYS_gettid) } as u32;
    #[cfg(not(target_os = "linux"))]
    0
}

/// What Python knows the calling thread by. Signal-safe.
pub fn ident() -> u64 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::pthread_self() as _ }
}

/// The kernel counts a thread for a moment after it has been joined, and `os.fork` warns if it counts
/// more than one.
pub fn wait_until_gone(thread: u32) {
    #[cfg(target_os = "linux")]
    {
        let deadline = std::time::Instant::now() + Duration::from_secs(1);
        // SAFETY: signal zero is not sent.
        let lingers =
            || unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, 0) } == 0;
        while lingers() && std::time::Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(20));
        }
    }
    let _ = thread;
}

/// How many the process has, counting a first thread that has ended.
pub fn count() -> Option<u64> {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata("/proc/self/task").ok()?.nlink().checked_sub(2)
}

/// Has `function` called if the calling thread ends before the process does. Only the first function
/// given counts. Unlike Rust's thread-locals, this is so for the main thread too, and not at `exit`.
pub fn call_at_end(function: extern "C" fn(*mut std::ffi::c_void)) {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    // SAFETY: the function is this library's, which Python never unloads. The value is never read.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            (libc::pthread_key_create(&mut key, Some(function)) == 0).then_some(key)
        });
        key.inspect(|&key| _ = libc::pthread_setspecific(key, std::ptr::dangling()));
    }
}

/// Wakes one thread. It is no pipe, since a daemon closes every descriptor.
#[derive(Default)]
pub struct Bell(AtomicU32);

impl Bell {
    /// Signal-safe.
    pub fn ring(&self) {
        self.0.store(1, SeqCst);
        #[cfg(target_os = "linux")]
        // SAFETY: the address is that of a live 32-bit word.
        unsafe {
            let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, 1);
        }
    }

    /// It may return early.
    pub fn wait(&self, timeout: Duration) {
        #[cfg(target_os = "linux")]
        // SAFETY: the address is that of a live 32-bit word, and `timeout` outlives the call.
        unsafe {
            let (tv_sec, tv_nsec) = (timeout.as_secs().min(3600) as _, timeout.subsec_nanos() as _);
            let timeout = libc::timespec { tv_sec, tv_nsec };
            let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, 0, &raw const timeout);
        }
        #[cfg(not(target_os = "linux"))]
        std::thread::sleep(timeout.min(Duration::from_millis(10)));
        self.0.store(0, SeqCst);
    }
}
