//! Lists folders without `opendir`, which allocates. All of it is signal-safe.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use rustix::fs::{Mode, OFlags, RawDir};

/// A handler may be on a small stack of the program's, so it reads few numbers at a time.
const BYTES_FOR_NUMBERS: usize = 256;

/// Visits the names of the next entries that fit in `BYTES`, and returns whether there were any.
pub fn next_batch<const BYTES: usize>(
    folder: impl AsFd,
    mut visit: impl FnMut(&CStr),
) -> io::Result<bool> {
    let mut buffer = [MaybeUninit::uninit(); BYTES];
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
    let mut visit_name = |name: &CStr| {
        if let Ok(Ok(number)) = name.to_str().map(str::parse) {
            visit(number);
        }
    };
    while next_batch::<BYTES_FOR_NUMBERS>(&folder, &mut visit_name)? {}
    Ok(())
}
