//! Notes and folders.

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
