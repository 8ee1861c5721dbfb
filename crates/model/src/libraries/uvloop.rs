//! uvloop, of which only the entry point is written in Python.

use super::entry::Library;
use super::entry::Role::*;

pub const LIBRARY: Library = Library {
    package: "uvloop",
    roles: &[(Loop, &["run"]), (Runner, &["*.wrapper"])],
    ..Library::EMPTY
};
