//! Lists folders without `opendir`, which allocates. All of it is signal-safe.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use rustix::fs::{Mode, OFlags, RawDir};

/// The most that one system call's entries take.
pub const BATCH_BYTES: usize = 4096;

/// Visits the names that one system call gives, and says whether there were any.
pub fn next_batch(folder: impl AsFd, mut visit: impl FnMut(&CStr)) -> io::Result<bool> {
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

/// Visits the names that are numbers, as those in /proc are.
pub fn for_each_number(path: &CStr, mut visit: impl FnMut(u32)) -> io::Result<()> {
    let folder = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let number = |name: &CStr| name.to_str().ok()?.parse().ok();
    while next_batch(&folder, |name| number(name).into_iter().for_each(&mut visit))? {}
    Ok(())
}
