//! The user's stdout and stderr, whatever the program has done with descriptors 1 and 2.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::clock::Instant;

/// Copies are kept out of the way of the low numbers, which a program may count on getting.
const FIRST_COPY: c_int = 255;
const NO_COPY: c_int = -1;

/// A file's device and inode.
pub type Identity = (u64, u64);

pub struct Stream {
    number: c_int,
    identity: Option<Identity>,
    copy: AtomicI32,
}

fn status(descriptor: c_int) -> Option<libc::stat> {
    // SAFETY: a zeroed record is valid, and is the place for the answer.
    unsafe {
        let mut status = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status)
    }
}

impl Stream {
    /// `identity` is what the descriptor led to when the run began, if it was open.
    pub fn new(number: c_int, identity: Option<Identity>) -> Self {
        Self { number, identity, copy: NO_COPY.into() }
    }

    #[allow(clippy::unnecessary_cast)] // The types differ between systems.
    fn is_at(&self, descriptor: c_int) -> bool {
        let found = status(descriptor).map(|it| (it.st_dev as u64, it.st_ino as u64));
        found.is_some() && found == self.identity
    }

    /// Duplicates the descriptor, in case the program redirects it. A copy of a pipe or a socket keeps its
    /// reader from seeing the end when the program closes the original, so that needs `may_delay_end`.
    pub fn keep_copy(&self, may_delay_end: bool) {
        let kind = status(self.number).map(|status| status.st_mode & libc::S_IFMT);
        let has_end = matches!(kind, Some(libc::S_IFIFO | libc::S_IFSOCK));
        if self.is_at(self.number) && (may_delay_end || !has_end) {
            // SAFETY: it makes a new descriptor, or fails.
            let copy = unsafe { libc::fcntl(self.number, libc::F_DUPFD_CLOEXEC, FIRST_COPY) };
            self.copy.store(copy, Relaxed);
        }
    }

    pub fn drop_copy(&self) {
        let copy = self.copy.swap(NO_COPY, Relaxed);
        if self.is_at(copy) {
            // SAFETY: it is still the copy that we made.
            unsafe { libc::close(copy) };
        }
    }

    pub fn is_open(&self) -> bool {
        self.descriptor().is_some()
    }

    fn descriptor(&self) -> Option<c_int> {
        [self.number, self.copy.load(Relaxed)].into_iter().find(|&it| self.is_at(it))
    }

    /// Signal-safe, and for a thread that blocks SIGPIPE. While the stream is full, `gives_up` is called with
    /// the time waited and whether some text has been written. Returns whether all was written, or the reader
    /// has closed its end.
    pub fn write(&self, mut bytes: &[u8], gives_up: impl Fn(Duration, bool) -> bool) -> bool {
        let (mut since, whole) = (Instant::now(), bytes.len());
        while !bytes.is_empty() {
            let Some(descriptor) = self.descriptor() else { return false };
            let mut wanted = libc::pollfd { fd: descriptor, events: libc::POLLOUT, revents: 0 };
            // SAFETY: there is one valid record.
            if unsafe { libc::poll(&mut wanted, 1, 20) } == 0 {
                if gives_up(since.elapsed(), bytes.len() < whole) {
                    return false;
                }
                continue;
            }
            // A pipe that has room takes this much without blocking.
            let length = bytes.len().min(libc::PIPE_BUF);
            // SAFETY: the bytes are there.
            let written = unsafe { libc::write(descriptor, bytes.as_ptr().cast(), length) };
            match usize::try_from(written) {
                Ok(written) => (bytes, since) = (&bytes[written..], Instant::now()),
                Err(_) => match io::Error::last_os_error().kind() {
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                        if !gives_up(since.elapsed(), bytes.len() < whole) => {}
                    kind => return kind == io::ErrorKind::BrokenPipe,
                },
            }
        }
        true
    }
}

/// Writes out what C code has printed.
pub fn flush_c_stdout() {
    unsafe extern "C" {
        #[cfg_attr(not(target_os = "linux"), link_name = "__stdoutp")]
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the C library keeps the stream for as long as the process lives.
    unsafe { libc::fflush(stdout) };
}

/// For a process that is ending: undoes any lowering of its limit on descriptors.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
