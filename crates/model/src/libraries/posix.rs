//! `os.system`.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::MethodTrigger::*;

pub const LIBRARY: Library = Library {
    package: "posix",
    methods: &[(
        Operation(&DriverCall::begins(Shell, &["0", "command"]).known_by(&[])),
        &["posix:system"],
    )],
    ..Library::EMPTY
};
