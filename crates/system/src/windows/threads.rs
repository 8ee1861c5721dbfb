//! Our own threads.

use std::ffi::CStr;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub fn id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { windows_sys::Win32::System::Threading::GetCurrentThreadId() }
}

/// What Python knows the calling thread by.
pub fn ident() -> u64 {
    id().into()
}

pub fn set_name(_name: &CStr) {}

pub fn wait_until_gone(_thread: u32) {}

pub fn are_all_ours() -> bool {
    false
}

pub struct Bare(std::thread::JoinHandle<()>);

impl Bare {
    pub fn start(_: &CStr, stack: usize, body: impl FnOnce() + Send + 'static) -> Option<Self> {
        std::thread::Builder::new().stack_size(stack).spawn(body).ok().map(Self)
    }

    pub fn join(self) {
        let _ = self.0.join();
    }
}

pub fn call_at_end(_function: extern "C" fn(*mut std::ffi::c_void)) {}

#[derive(Default)]
pub struct Wakeup {
    is_woken: Mutex<bool>,
    changed: Condvar,
}

impl Wakeup {
    pub fn wake(&self) {
        *self.is_woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }

    pub fn wait(&self, timeout: Duration) {
        let is_woken = self.is_woken.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(is_woken, timeout, |it| !*it);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}
