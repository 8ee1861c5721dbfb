//! asyncpg's pool of connections.

use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "asyncpg", lock_waits: &["Pool._acquire"], ..Library::EMPTY };
