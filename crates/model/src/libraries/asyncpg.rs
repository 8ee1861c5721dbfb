//! asyncpg, and its pool of connections.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;
use crate::operations::sql::Dialect::*;

const EXECUTE: DriverCall = DriverCall::begins(Sql(Postgres), &["query", "copy_stmt"])
    .to(&["self._addr.0"], &["self._addr.1"])
    .known_by(&[]);
const PREPARED: DriverCall = DriverCall::begins(Sql(Postgres), &["self._query"])
    .to(&["self._connection._addr.0"], &["self._connection._addr.1"]);

pub const LIBRARY: Library = Library {
    package: "asyncpg",
    lock_waits: &["Pool._acquire"],
    triggers: &[
        (
            Operation(&EXECUTE),
            &[
                "asyncpg.connection:Connection.execute",
                "asyncpg.connection:Connection._execute",
                "asyncpg.connection:Connection._executemany",
                "asyncpg.connection:Connection._copy_in",
                "asyncpg.connection:Connection._copy_out",
            ],
        ),
        (
            Operation(&PREPARED),
            &[
                "asyncpg.prepared_stmt:PreparedStatement.__bind_execute",
                "asyncpg.prepared_stmt:PreparedStatement.executemany",
                "asyncpg.cursor:BaseCursor._bind_exec",
                "asyncpg.cursor:BaseCursor._bind",
            ],
        ),
        (Operation(&DriverCall::CONTINUES), &["asyncpg.cursor:BaseCursor._exec"]),
    ],
    ..Library::EMPTY
};
