//! What a forked child needs in order to abandon its parent's state, whose locks may be held by
//! threads that no longer exist.

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

/// Proof that the caller is the only thread of a process that has just been forked.
pub struct AloneInChild(PhantomData<*const ()>);

static GENERATION: AtomicU32 = AtomicU32::new(0);
static IN_CHILD: OnceLock<fn(&AloneInChild)> = OnceLock::new();

/// How many forks lie between the import and this process.
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Python's own fork hooks run too late: it first destroys the other threads' objects, which fires
/// events. Only the first function given counts.
pub fn call_in_child(function: fn(&AloneInChild)) {
    #[cfg(unix)]
    extern "C" fn handler() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        let alone = AloneInChild(PhantomData);
        super::panics::contain(|| IN_CHILD.get().into_iter().for_each(|it| it(&alone)));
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

/// For a child that C code has forked, of which Python knows nothing. Only the first function given
/// counts. It must run no Python code.
pub fn call_at_next_event(function: fn()) {
    let _ = AT_NEXT_EVENT.set(function);
    IS_EVENT_AWAITED.store(true, Ordering::Relaxed);
}

/// A thread is about to record. No lock may be held.
pub fn note_event() {
    if IS_EVENT_AWAITED.swap(false, Ordering::Relaxed) {
        AT_NEXT_EVENT.get().into_iter().for_each(|function| function());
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

    pub fn replace(&self, value: T) {
        self.0.store(Box::into_raw(Box::new(value)), Ordering::Release);
    }
}
