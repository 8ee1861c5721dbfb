//! uvloop, of which only the entry point is written in Python.

use super::entry::Library;
use super::entry::MethodTrigger::*;
use super::entry::Role::*;

pub const LIBRARY: Library = Library {
    package: "uvloop",
    roles: &[(Loop, &["run"]), (Runner, &["*.wrapper"])],
    methods: &[
        (Schedule, &["uvloop.loop:Loop.call_soon_threadsafe"]),
        (ScheduleSoon, &["uvloop.loop:Loop.call_soon"]),
        (ScheduleLater, &["uvloop.loop:Loop.call_later"]),
    ],
    ..Library::EMPTY
};
