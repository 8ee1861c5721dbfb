//! Small files, as symbolic links: one is made in a single step, and takes no descriptor to make or read.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::streams::Identity;

/// Atomically makes a file that holds a short text. Fails if the file exists.
pub fn write_note(path: &Path, text: &str) -> io::Result<()> {
    // A link's target may be any text but an empty one.
    std::os::unix::fs::symlink(format!(":{text}"), path)
}

pub fn read_note(path: &Path) -> io::Result<String> {
    Ok(fs::read_link(path)?.to_string_lossy().chars().skip(1).collect())
}

/// Returns whether the folder had to be made. An existing one must be the user's own.
pub fn make_private_folder(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() && found.uid() == geteuid().as_raw() => Ok(false),
        Ok(_) => Err(rustix::io::Errno::ACCESS.into()),
        Err(_) => match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => make_private_folder(path),
            made => made.map(|()| true),
        },
    }
}

pub fn identity(path: &Path) -> Option<Identity> {
    fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}
