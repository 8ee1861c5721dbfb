//! Replaces a file all at once, or not at all.

use std::ffi::OsString;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use yrs_system::file::{File, Mode};

use crate::Result;

/// The start of a temporary file's name. Directory inputs skip hidden files.
const TEMPORARY_PREFIX: &str = ".yrs-";

pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    replace(path, fill).map_err(|error| error.in_file(path))?;
    let _ = fs::remove_file(backup_path(path));
    Ok(())
}

/// Where [`set_aside`] keeps a file during the run that is to replace it.
pub(super) fn backup_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".earlier".as_ref()]);
    path.with_file_name(name)
}

/// The inverse of [`backup_path`], if no file is at the original path.
pub(super) fn missing_file(aside: &Path) -> Option<PathBuf> {
    let hidden = aside.file_stem().filter(|_| aside.extension() == Some("earlier".as_ref()))?;
    let path = aside.with_file_name(hidden.to_string_lossy().strip_prefix('.')?);
    (!path.exists()).then_some(path)
}

/// Hides a file until the next write to its path, so that it is not taken for the result of a run
/// that is killed.
pub fn set_aside(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|it| it.is_file()) {
        let _ = fs::rename(path, backup_path(path));
    }
}

fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = |file: &File| -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        fill(&mut out)?;
        Ok(out.flush()?)
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A device or a pipe must be written to, not replaced.
        return write(&File::open(path, Mode::Stream)?);
    }
    let earlier = if existing.is_some() { path.to_owned() } else { backup_path(path) };
    let existing = fs::metadata(&earlier).ok();
    if existing.is_some() {
        // A rename would get round a read-only file's protection.
        File::open(&earlier, Mode::Write)?;
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
    // Creating the file ourselves gives it ordinary permissions, and keeps the system's error code.
    let temporary = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder, |path| File::open(path, Mode::CreateNew(0o666)))?;
    if let Some(existing) = existing {
        temporary.as_file().with(|it| it.set_permissions(existing.permissions()))?;
    }
    write(temporary.as_file())?;
    temporary.as_file().with(fs::File::sync_data)?;
    temporary.persist(&target).map_err(|failure| failure.error)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.prof");
        fs::write(&path, "old").unwrap();
        let outcome = write_atomically(&path, |out| {
            out.write_all(&[0; 200_000])?;
            Err(io::Error::from(io::ErrorKind::StorageFull).into())
        });
        assert!(outcome.unwrap_err().to_string().contains("a.prof"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

        set_aside(&path);
        write_atomically(&path, |_| Err(io::Error::other("full").into())).unwrap_err();
        assert!(!path.exists() && fs::read(backup_path(&path)).unwrap() == b"old");
    }
}
