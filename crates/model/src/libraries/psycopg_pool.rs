//! psycopg's pools of connections.

use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "psycopg_pool", lock_waits: &["WaitingClient.wait"], ..Library::EMPTY };
