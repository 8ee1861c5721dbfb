//! The user's stdout and stderr.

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
