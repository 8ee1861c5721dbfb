//! The user's stdout and stderr.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::sync::OnceLock;
use std::time::Duration;

use windows_sys::Win32::System::Console::{GetConsoleMode, WriteConsoleW};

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
        let write = |mut file: &File| match is_console(file) {
            true => write_to_console(file, &String::from_utf8_lossy(bytes)),
            false => file.write_all(bytes),
        };
        self.copy.get().is_some_and(|file| match write(file) {
            Ok(()) => true,
            Err(error) => error.kind() == io::ErrorKind::BrokenPipe,
        })
    }
}

fn is_console(file: &File) -> bool {
    // SAFETY: the handle is open, and the place for the answer is valid.
    unsafe { GetConsoleMode(file.as_raw_handle(), &mut 0) != 0 }
}

/// A console would read bytes in its own code page.
fn write_to_console(console: &File, text: &str) -> io::Result<()> {
    text.split_inclusive('\n').try_for_each(|line| {
        let units: Vec<u16> = line.encode_utf16().collect();
        let (handle, length) = (console.as_raw_handle(), units.len() as u32);
        // SAFETY: the handle is open, and there are so many units.
        let done =
            unsafe { WriteConsoleW(handle, units.as_ptr(), length, &mut 0, std::ptr::null()) };
        if done != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    })
}

pub fn flush_c_stdout() {}

pub fn raise_limit() {}
