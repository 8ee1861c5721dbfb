//! redis-py's pool of connections.

use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "redis",
    lock_waits: &["BlockingConnectionPool.get_connection"],
    ..Library::EMPTY
};
