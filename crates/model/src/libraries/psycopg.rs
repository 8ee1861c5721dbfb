//! psycopg 3.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;
use crate::operations::sql::Dialect::*;

const EXECUTE: DriverCall = DriverCall::begins(Sql(Postgres), &["query"])
    .to(&["self._pgconn.host"], &["self._pgconn.port"]);

pub const LIBRARY: Library = Library {
    package: "psycopg",
    triggers: &[
        (
            Operation(&EXECUTE),
            &["psycopg.*cursor*:*Cursor.execute", "psycopg.*cursor*:*Cursor.executemany"],
        ),
        (
            Operation(&DriverCall::CONTINUES),
            &["psycopg.*cursor*:*Cursor.fetch*", "psycopg.*server_cursor*:*Cursor.__*next__"],
        ),
    ],
    ..Library::EMPTY
};
