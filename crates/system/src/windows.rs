//! Windows has no fork, and ends a process without telling it. See `unix` for what each item does.

pub mod files {
    use std::io::{self, Write};
    use std::path::Path;

    pub fn write_note(path: &Path, text: &str) -> io::Result<()> {
        std::fs::File::create_new(path)?.write_all(text.as_bytes())
    }

    pub fn read_note(path: &Path) -> io::Result<String> {
        std::fs::read_to_string(path)
    }

    /// The folder for temporary files is the user's own here.
    pub fn make_private_folder(path: &Path) -> io::Result<bool> {
        let is_new = !path.is_dir();
        std::fs::create_dir_all(path).map(|()| is_new)
    }

    pub fn identity(_path: &Path) -> Option<super::streams::Identity> {
        None
    }

    pub fn is_executable(path: &Path) -> bool {
        path.is_file() || path.with_added_extension("exe").is_file()
    }
}

pub mod processes {
    use std::ffi::c_int;
    use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

    use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, GetLastError, WAIT_TIMEOUT};
    use windows_sys::Win32::System::Threading::{
        OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject,
    };

    /// `os.execv` starts another process, and ends this one.
    pub const CAN_REPLACE_ITSELF: bool = false;

    unsafe extern "C" {
        fn _exit(status: c_int) -> !;
    }

    pub fn is_alive(pid: u32) -> bool {
        // SAFETY: a handle that is not null is new, and nobody else's.
        unsafe {
            let handle = OpenProcess(PROCESS_SYNCHRONIZE, 0, pid);
            if handle.is_null() {
                return GetLastError() == ERROR_ACCESS_DENIED;
            }
            let handle = OwnedHandle::from_raw_handle(handle);
            WaitForSingleObject(handle.as_raw_handle(), 0) == WAIT_TIMEOUT
        }
    }

    pub fn is_detached(_pid: u32) -> bool {
        false
    }

    pub fn children_so_far() -> (bool, i64) {
        (false, 0)
    }

    pub fn is_init() -> bool {
        false
    }

    pub fn can_change_user() -> bool {
        false
    }

    pub fn exit_at_once(status: c_int) -> ! {
        // SAFETY: the call has no preconditions.
        unsafe { _exit(status) }
    }

    /// A library's exit functions run here only once every other thread has been killed.
    pub fn call_at_exit(_function: extern "C" fn()) {}

    pub fn call_at_immediate_exit(_function: fn(c_int)) {}

    pub fn call_at_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}
}

pub mod signals {
    pub use crate::signal_types::{Interrupted, Kind, Signal};

    pub fn is_any_pending() -> bool {
        false
    }

    impl Signal {
        pub fn numbered(_number: std::ffi::c_int) -> Option<Self> {
            None
        }

        pub fn send_again_after(self, _delay: std::time::Duration) {}

        pub fn die(self) -> ! {
            super::processes::exit_at_once(128 + self.number)
        }
    }
}

pub mod streams {
    use std::ffi::c_int;
    use std::fs::File;
    use std::io::{self, Write};
    use std::os::windows::io::AsHandle;
    use std::sync::OnceLock;
    use std::time::Duration;

    pub type Identity = (u64, u64);

    /// Writes only to a handle of its own, which no descriptor leads to.
    pub struct Stream {
        number: Option<c_int>,
        copy: OnceLock<File>,
    }

    impl Stream {
        pub fn new(number: c_int, identity: Option<Identity>) -> Self {
            Self { number: identity.map(|_| number), copy: OnceLock::new() }
        }

        pub fn keep_copy(&self, _may_delay_end: bool) {
            let copy = match self.number {
                Some(1) => io::stdout().as_handle().try_clone_to_owned(),
                Some(_) => io::stderr().as_handle().try_clone_to_owned(),
                None => return,
            };
            if let Ok(handle) = copy {
                let _ = self.copy.set(handle.into());
            }
        }

        pub fn drop_copy(&self) {}

        pub fn is_open(&self) -> bool {
            self.copy.get().is_some()
        }

        pub fn write(&self, bytes: &[u8], _gives_up: impl Fn(Duration, bool) -> bool) -> bool {
            self.copy.get().is_some_and(|mut file| match file.write_all(bytes) {
                Ok(()) => true,
                Err(error) => error.kind() == io::ErrorKind::BrokenPipe,
            })
        }
    }

    pub fn flush_c_stdout() {}

    pub fn raise_limit() {}
}

pub mod threads {
    use std::ffi::CStr;
    use std::time::Duration;

    pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    pub fn id() -> u32 {
        0
    }

    /// What Python knows the calling thread by.
    pub fn ident() -> u64 {
        // SAFETY: the call has no preconditions.
        unsafe { windows_sys::Win32::System::Threading::GetCurrentThreadId() }.into()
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
    pub struct Wakeup(());

    impl Wakeup {
        pub fn wake(&self) {}

        pub fn wait(&self, timeout: Duration) {
            std::thread::sleep(timeout.min(Duration::from_millis(10)));
        }
    }
}
