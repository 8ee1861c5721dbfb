//! `os.system`.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::MethodTrigger::*;

pub const LIBRARY: Library = Library {
    package: "posix",
    methods: &[(
        Operation(&DriverCall::begins(Shell, &["0", "command"]).known_by(&[])),
        &[if cfg!(windows) { "nt:system" } else { "posix:system" }],
    )],
    ..Library::EMPTY
};
