//! SQLite. Its methods are compiled, and it computes rows as they are fetched.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::MethodTrigger::*;
use crate::operations::sql::Dialect::*;

const EXECUTE: DriverCall = DriverCall {
    unless_called_by: Some("aiosqlite"),
    ..DriverCall::begins(Sql(Sqlite), &["0"]).known_by(&["result"])
};

pub const LIBRARY: Library = Library {
    package: "sqlite3",
    methods: &[
        (
            Operation(&EXECUTE),
            &[
                "_sqlite3:Connection.execute",
                "_sqlite3:Connection.executemany",
                "_sqlite3:Connection.executescript",
                "_sqlite3:Cursor.execute",
                "_sqlite3:Cursor.executemany",
                "_sqlite3:Cursor.executescript",
            ],
        ),
        (
            Operation(&DriverCall::CONTINUES),
            &[
                "_sqlite3:Cursor.fetchone",
                "_sqlite3:Cursor.fetchmany",
                "_sqlite3:Cursor.fetchall",
                "_sqlite3:Cursor.__next__",
            ],
        ),
    ],
    ..Library::EMPTY
};
