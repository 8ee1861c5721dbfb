//! What a forked child needs in order to abandon its parent's state, whose locks may be held by
//! threads that no longer exist.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

/// Proof that the caller is the only thread of a process that has just been forked.
pub struct AloneInChild(PhantomData<*const ()>);

/// Why the calling thread may be forking. The child inherits the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forking {
    /// No fork has been announced, so any fork comes from C code.
    Unannounced,
    /// `os.fork`, which warns if the process has other threads.
    ForPython,
    /// `subprocess`, whose child is about to exec.
    ToExec,
}

thread_local! {
    static FORKING: Cell<Forking> = const { Cell::new(Forking::Unannounced) };
}

impl Forking {
    pub fn now() -> Self {
        FORKING.get()
    }

    /// Runs `work`, in which the calling thread forks for this reason.
    pub fn during<R>(self, work: impl FnOnce() -> R) -> R {
        let (before, result) = (FORKING.replace(self), work());
        FORKING.set(before);
        result
    }
}

static GENERATION: AtomicU32 = AtomicU32::new(0);
static IN_CHILD: OnceLock<fn(&AloneInChild)> = OnceLock::new();

/// How many forks lie between the import and this process.
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Has `function` called in each forked child; only the first one given is kept. Python's own fork hooks run
/// too late: Python first destroys the other threads' objects, which fires events.
pub fn call_in_child(function: fn(&AloneInChild)) {
    #[cfg(unix)]
    extern "C" fn handler() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        if let Some(in_child) = IN_CHILD.get() {
            super::panics::contain(|| in_child(&AloneInChild(PhantomData)));
        }
    }
    if IN_CHILD.set(function).is_ok() {
        #[cfg(unix)]
        // SAFETY: the handler is a function of this library, which Python never unloads.
        unsafe {
            libc::pthread_atfork(None, None, Some(handler));
        }
    }
}

static AT_NEXT_EVENT: OnceLock<fn()> = OnceLock::new();
static IS_EVENT_AWAITED: AtomicBool = AtomicBool::new(false);

/// Has `function` called at the next event, for a child that C code may have forked unknown to Python. Only
/// the first one given is kept. It must run no Python code, and may be called in later children too.
pub fn call_at_next_event(function: fn()) {
    let _ = AT_NEXT_EVENT.set(function);
    IS_EVENT_AWAITED.store(true, Ordering::Relaxed);
}

/// Call when a thread is about to record, with no lock held.
pub fn note_event() {
    if IS_EVENT_AWAITED.swap(false, Ordering::Relaxed)
        && let Some(function) = AT_NEXT_EVENT.get()
    {
        function();
    }
}

/// A global that can be replaced. The old value is never freed.
pub struct Replaceable<T>(AtomicPtr<T>);

impl<T: Sync> Replaceable<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or is from a box that is never freed or written to.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub fn replace(&self, value: T) -> &'static T {
        let value: &T = Box::leak(Box::new(value));
        self.0.store(std::ptr::from_ref(value).cast_mut(), Ordering::Release);
        value
    }
}
