//! Lists folders without `opendir`, which allocates.

use std::ffi::OsString;
use std::io;
use std::path::Path;

#[cfg(target_os = "linux")]
pub use linux::*;

/// The names in a folder, read through the calling thread's [current](super::descriptors) table.
pub fn list(path: &Path) -> io::Result<Vec<OsString>> {
    #[cfg(target_os = "linux")]
    return list_open(&super::file::File::open(path, super::file::Mode::Read)?);
    #[cfg(not(target_os = "linux"))]
    std::fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::{CStr, OsStr, OsString};
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::AsFd;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::{Mode, OFlags, RawDir};

    use crate::system::file::File;

    const BATCH_BYTES: usize = 4096;

    /// Visits the names that one system call gives, and says whether there were any. Signal-safe.
    fn next_batch(folder: impl AsFd, mut visit: impl FnMut(&CStr)) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); BATCH_BYTES];
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(entry) = entries.next() {
            visit(entry?.file_name());
            if entries.is_buffer_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits the names that are numbers, as those in /proc are. Signal-safe.
    pub fn for_each_number(path: &CStr, mut visit: impl FnMut(u32)) -> io::Result<()> {
        let folder = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let number = |name: &CStr| name.to_str().ok()?.parse().ok();
        while next_batch(&folder, |name| number(name).into_iter().for_each(&mut visit))? {}
        Ok(())
    }

    pub fn list_open(folder: &File) -> io::Result<Vec<OsString>> {
        // A batch's names take less room than its entries did, so the vector never grows.
        let (mut names, mut batch) = (Vec::new(), Vec::with_capacity(BATCH_BYTES));
        while folder.with(|it| next_batch(it, |name| batch.extend(name.to_bytes_with_nul())))? {
            let found =
                batch.split(|&byte| byte == 0).filter(|it| !matches!(*it, b"" | b"." | b".."));
            names.extend(found.map(|name| OsStr::from_bytes(name).to_owned()));
            batch.clear();
        }
        Ok(names)
    }
}
