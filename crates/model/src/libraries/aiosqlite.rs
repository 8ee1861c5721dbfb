//! aiosqlite, whose thread makes the calls of SQLite that its tasks await.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;
use crate::operations::sql::Dialect::*;

const EXECUTE: DriverCall = DriverCall::begins(Sql(Sqlite), &["sql", "sql_script"]);

pub const LIBRARY: Library = Library {
    package: "aiosqlite",
    triggers: &[
        (
            Operation(&EXECUTE.known_by(&[])),
            &[
                "aiosqlite.core:Connection.execute",
                "aiosqlite.core:Connection.execute_insert",
                "aiosqlite.core:Connection.execute_fetchall",
                "aiosqlite.core:Connection.executemany",
                "aiosqlite.core:Connection.executescript",
            ],
        ),
        (
            Operation(&EXECUTE),
            &[
                "aiosqlite.cursor:Cursor.execute",
                "aiosqlite.cursor:Cursor.executemany",
                "aiosqlite.cursor:Cursor.executescript",
            ],
        ),
        (
            Operation(&DriverCall::CONTINUES),
            &[
                "aiosqlite.cursor:Cursor.__init__",
                "aiosqlite.cursor:Cursor.fetchone",
                "aiosqlite.cursor:Cursor.fetchmany",
                "aiosqlite.cursor:Cursor.fetchall",
            ],
        ),
    ],
    ..Library::EMPTY
};
