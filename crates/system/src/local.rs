//! Thread-local values that need dropping.
//!
//! Rust's own thread-locals take glibc's loader lock at their first use on a thread. With the GIL or its
//! mutex held, that deadlocks with a library whose constructor runs Python.

/// Declares a static whose `try_with` gives each thread its own value, starting from the default.
#[macro_export]
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $Type:ty;) => {
        $(#[$doc])*
        #[cfg(unix)]
        static $name: $crate::local::Local<$Type> = $crate::local::Local::new();
        #[cfg(not(unix))]
        thread_local!(static $name: $Type = Default::default());
    };
}
#[cfg(unix)]
pub use unix::Local;

#[cfg(unix)]
mod unix {
    use std::ffi::c_void;
    use std::io;
    use std::marker::PhantomData;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    const NO_KEY: usize = usize::MAX;

    pub struct Local<T>(AtomicUsize, PhantomData<fn() -> T>);

    fn checked(status: i32) -> io::Result<()> {
        if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
    }

    impl<T: Default> Local<T> {
        #[expect(clippy::new_without_default, reason = "it is made only as a static")]
        pub const fn new() -> Self {
            Self(AtomicUsize::new(NO_KEY), PhantomData)
        }

        #[inline]
        pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> io::Result<R> {
            let key = match self.0.load(SeqCst) {
                NO_KEY => self.create_key()?,
                key => key,
            } as libc::pthread_key_t;
            // SAFETY: the key is ours. Its value is null or this thread's box, which is freed only
            // once the thread has left all calls.
            unsafe {
                let mut value = libc::pthread_getspecific(key).cast::<T>();
                if value.is_null() {
                    value = Box::into_raw(Box::default());
                    checked(libc::pthread_setspecific(key, value.cast()))
                        .inspect_err(|_| drop(Box::from_raw(value)))?;
                }
                Ok(work(&*value))
            }
        }

        /// Takes no lock, which a fork could leave held. The loser of a race leaks its key.
        #[cold]
        fn create_key(&self) -> io::Result<usize> {
            unsafe extern "C" fn free<T>(value: *mut c_void) {
                // SAFETY: it is the box that was set for this key, which no longer has it.
                drop(unsafe { Box::from_raw(value.cast::<T>()) });
            }
            let mut key = 0;
            // SAFETY: the destructor is this library's, which Python never unloads.
            checked(unsafe { libc::pthread_key_create(&mut key, Some(free::<T>)) })?;
            let stored = self.0.compare_exchange(NO_KEY, key as usize, SeqCst, SeqCst);
            Ok(stored.err().unwrap_or(key as usize))
        }
    }
}
