//! Threads of our own, which block the program's signals.

use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

#[cfg(target_os = "linux")]
use rustix::thread::futex;

/// Runs `work` with every signal blocked. A thread that it starts inherits that mask.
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
    return rustix::thread::gettid().as_raw_pid() as u32;
    #[cfg(not(target_os = "linux"))]
    0
}

/// Names the calling thread, on Linux.
pub fn set_name(name: &CStr) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(name);
    let _ = name;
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
        let deadline = crate::clock::Instant::now() + Duration::from_secs(1);
        // SAFETY: signal zero is not sent.
        let lingers =
            || unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, 0) } == 0;
        while lingers() && crate::clock::Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(20));
        }
    }
    let _ = thread;
}

/// How many [`Bare`] threads there are, in the low half. The high half is the pid that the count is for,
/// since a forked child inherits no threads.
static BARE_COUNT: AtomicU64 = AtomicU64::new(0);

fn bare_count(word: u64) -> u64 {
    if word >> 32 == u64::from(std::process::id()) { word & u64::from(u32::MAX) } else { 0 }
}

fn count_bare(change: i64) {
    let pid = u64::from(std::process::id()) << 32;
    let changed = |word| Some(pid | bare_count(word).saturating_add_signed(change));
    let _ = BARE_COUNT.fetch_update(SeqCst, SeqCst, changed);
}

/// For a process whose first thread has ended: whether only [`Bare`] threads keep it alive.
pub fn are_all_ours() -> bool {
    use std::os::unix::fs::MetadataExt;
    // The folder has a link for each thread, the first included, and two of its own.
    let links = std::fs::metadata("/proc/self/task").map_or(0, |it| it.nlink());
    links <= 3 + bare_count(BARE_COUNT.load(SeqCst))
}

/// A thread that blocks every signal, and that calls `malloc` only if its body does. The standard
/// library's threads call it as they begin and end. Dropping this lets the thread run on.
pub struct Bare {
    handle: libc::pthread_t,
    /// The kernel's id, or zero.
    id: u32,
}

// SAFETY: any thread may join or detach another.
unsafe impl Send for Bare {}

struct Launch<'a, F> {
    name: &'a CStr,
    body: Option<F>,
    /// Stays [`Self::UNKNOWN`] until the new thread has taken the rest.
    id: AtomicU32,
}

impl<F: FnOnce()> Launch<'_, F> {
    const UNKNOWN: u32 = u32::MAX;

    extern "C" fn run(launch: *mut c_void) -> *mut c_void {
        count_bare(1);
        // SAFETY: the starter keeps the record, and reads only `id`, until that is set.
        let body = unsafe {
            let launch = launch.cast::<Self>();
            set_name((*launch).name);
            let body = (*launch).body.take();
            (*launch).id.store(id(), SeqCst);
            body
        };
        let _ = catch_unwind(AssertUnwindSafe(|| body.map(|body| body())));
        count_bare(-1);
        std::ptr::null_mut()
    }
}

impl Bare {
    /// Returns once the thread runs. `stack` is in bytes.
    pub fn start<F: FnOnce() + Send + 'static>(name: &CStr, stack: usize, body: F) -> Option<Self> {
        let mut launch = Launch { name, body: Some(body), id: Launch::<F>::UNKNOWN.into() };
        let launch = &raw mut launch;
        // SAFETY: the attributes are initialized before use. The record outlives the new thread's use
        // of it, and only its atomic is read meanwhile.
        without_signals(|| unsafe {
            let (mut handle, mut attributes) = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, stack);
            let status =
                libc::pthread_create(&mut handle, &attributes, Launch::<F>::run, launch.cast());
            libc::pthread_attr_destroy(&mut attributes);
            while status == 0 && (*launch).id.load(SeqCst) == Launch::<F>::UNKNOWN {
                std::thread::sleep(Duration::from_micros(10));
            }
            (status == 0).then(|| Self { handle, id: (*launch).id.load(SeqCst) })
        })
    }

    /// Waits until the kernel no longer counts the thread.
    pub fn join(self) {
        let thread = std::mem::ManuallyDrop::new(self);
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(thread.handle, std::ptr::null_mut()) };
        wait_until_gone(thread.id);
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.handle) };
    }
}

/// Has `function` called if the calling thread ends before the process does. Only the first function
/// given counts. Unlike Rust's thread-locals, this is so for the main thread too, and not at `exit`.
pub fn call_at_end(function: extern "C" fn(*mut std::ffi::c_void)) {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    // SAFETY: the function is this library's, which Python never unloads. The value is never read.
    unsafe {
        let mut key = 0;
        let create = || (libc::pthread_key_create(&mut key, Some(function)) == 0).then_some(key);
        if let Some(key) = *KEY.get_or_init(create) {
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    }
}

/// Wakes one thread. A pipe would not do, since a daemon closes every descriptor.
#[derive(Default)]
pub struct Wakeup(AtomicU32);

impl Wakeup {
    /// Signal-safe.
    pub fn wake(&self) {
        self.0.store(1, SeqCst);
        #[cfg(target_os = "linux")]
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
    }

    /// May return early.
    pub fn wait(&self, timeout: Duration) {
        #[cfg(target_os = "linux")]
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, 0, timeout.try_into().ok().as_ref());
        #[cfg(not(target_os = "linux"))]
        std::thread::sleep(timeout.min(Duration::from_millis(10)));
        self.0.store(0, SeqCst);
    }
}
