//! PyMySQL. Its cursors have a statement before the values are put into it.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;
use crate::operations::sql::Dialect::*;

const EXECUTE: DriverCall = DriverCall::begins(Sql(MySql), &["query"])
    .to(&["self.connection.host"], &["self.connection.port"]);

pub const LIBRARY: Library = Library {
    package: "pymysql",
    triggers: &[
        (
            Operation(&EXECUTE),
            &["pymysql.cursors:Cursor.execute", "pymysql.cursors:Cursor.executemany"],
        ),
        (Operation(&DriverCall::CONTINUES), &["pymysql.cursors:*Cursor.fetch*"]),
    ],
    ..Library::EMPTY
};
