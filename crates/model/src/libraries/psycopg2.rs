//! psycopg 2, whose methods are compiled.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::MethodTrigger::*;
use crate::operations::sql::Dialect::*;

const EXECUTE: DriverCall = DriverCall::begins(Sql(Postgres), &["0", "query"])
    .to(&["self.connection.info.host"], &["self.connection.info.port"]);

pub const LIBRARY: Library = Library {
    package: "psycopg2",
    methods: &[
        (
            Operation(&EXECUTE),
            &[
                "psycopg2._psycopg:cursor.execute",
                "psycopg2._psycopg:cursor.executemany",
                "psycopg2._psycopg:cursor.copy_expert",
            ],
        ),
        (
            Operation(&DriverCall::CONTINUES),
            &[
                "psycopg2._psycopg:cursor.fetchone",
                "psycopg2._psycopg:cursor.fetchmany",
                "psycopg2._psycopg:cursor.fetchall",
                "psycopg2._psycopg:cursor.__next__",
            ],
        ),
    ],
    ..Library::EMPTY
};
