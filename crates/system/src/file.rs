//! Files and sockets that stay in the [table](crate::descriptors) in which they were opened.
//!
//! Whatever can run on a thread of ours opens these, and not the standard library's.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::descriptors::{Table, retry_while};

/// `T` owns a descriptor, and must neither allocate nor free.
pub struct Opened<T: Send + Sync> {
    /// `None` only while being dropped.
    owner: Option<T>,
    table: Table,
}

pub type File = Opened<fs::File>;

#[derive(Clone, Copy)]
pub enum Mode {
    Read,
    /// The file must exist.
    Write,
    /// As `Write`, for a device or a pipe. The caller waits for a reader; the table's thread never does.
    Stream,
    /// As `Write`, but creates a missing file.
    Create,
    /// The file must not exist. It gets these permissions, less the umask.
    CreateNew(u16),
}

impl<T: Send + Sync> Opened<T> {
    /// `open` is bound by the rules of [`Table::run`].
    pub fn by(open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Self> {
        let table = Table::current();
        Ok(Self { owner: Some(table.run(open)?), table })
    }

    /// `calls` is bound by the rules of [`Table::run`].
    pub fn with<R: Send>(&self, calls: impl FnOnce(&T) -> R + Send) -> R {
        let owner = self.owner.as_ref().expect("there until it is dropped");
        self.table.run(|| calls(owner))
    }
}

impl<T: Send + Sync> Drop for Opened<T> {
    fn drop(&mut self) {
        let owner = self.owner.take();
        self.table.run(|| drop(owner));
    }
}

impl File {
    #[cfg(unix)]
    pub fn open(path: &Path, mode: Mode) -> io::Result<Self> {
        use std::os::unix::fs::FileTypeExt;

        use rustix::fs::OFlags;
        use rustix::io::Errno;
        let (flags, permissions) = match mode {
            Mode::Read => (OFlags::RDONLY, 0),
            Mode::Write => (OFlags::WRONLY, 0),
            Mode::Stream => (OFlags::WRONLY | OFlags::NONBLOCK, 0),
            Mode::Create => (OFlags::WRONLY | OFlags::CREATE, 0o666),
            Mode::CreateNew(bits) => (OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, bits),
        };
        let (flags, permissions) = (flags | OFlags::CLOEXEC, permissions as rustix::fs::RawMode);
        let name = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
        let open = || rustix::fs::open(name.as_c_str(), flags, permissions.into());
        let is_pipe = matches!(mode, Mode::Stream) && fs::metadata(path)?.file_type().is_fifo();
        let lacks_reader =
            |error: &io::Error| is_pipe && Errno::from_io_error(error) == Some(Errno::NXIO);
        retry_while(lacks_reader, || Self::by(|| Ok(rustix::io::retry_on_intr(open)?.into())))
    }

    #[cfg(not(unix))]
    pub fn open(path: &Path, mode: Mode) -> io::Result<Self> {
        let (reads, mut options) = (matches!(mode, Mode::Read), fs::OpenOptions::new());
        options.read(reads).write(!reads).create(matches!(mode, Mode::Create));
        Self::by(|| options.create_new(matches!(mode, Mode::CreateNew(_))).open(path))
    }

    /// Opens something in this folder to read it. The calling thread's table must be the folder's.
    #[cfg(can_listen)]
    pub fn open_within(&self, name: &str) -> io::Result<Self> {
        use rustix::fs::OFlags;
        let (name, flags) = (std::ffi::CString::new(name)?, OFlags::RDONLY | OFlags::CLOEXEC);
        let opened = self.with(|it| rustix::fs::openat(it, name.as_c_str(), flags, 0.into()))?;
        Ok(Self { owner: Some(opened.into()), table: Table::current() })
    }

    /// The names in this folder.
    #[cfg(target_os = "linux")]
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;

        const BYTES: usize = 4096;

        // A batch's names take less room than its entries did, so the vector never grows.
        let (mut names, mut batch) = (Vec::new(), Vec::with_capacity(BYTES));
        loop {
            let add = |name: &std::ffi::CStr| batch.extend(name.to_bytes_with_nul());
            if !self.with(|it| crate::folders::next_batch::<BYTES>(it, add))? {
                return Ok(names);
            }
            let found =
                batch.split(|&byte| byte == 0).filter(|it| !matches!(*it, b"" | b"." | b".."));
            names.extend(found.map(|name| OsStr::from_bytes(name).to_owned()));
            batch.clear();
        }
    }

    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        // Starting large spares a file of /proc a series of small reads.
        let mut bytes = Vec::with_capacity(4096);
        (&self).read_to_end(&mut bytes).map(|_| bytes)
    }
}

pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    File::open(path.as_ref(), Mode::Read)?.into_bytes()
}

/// The names in a folder.
pub fn list(path: &Path) -> io::Result<Vec<OsString>> {
    #[cfg(target_os = "linux")]
    return File::open(path, Mode::Read)?.names();
    #[cfg(not(target_os = "linux"))]
    fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect()
}

impl Read for &File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|mut file| file.read(buffer))
    }
}

impl Write for &File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_full = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        retry_while(is_full, || self.with(|mut file| file.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
