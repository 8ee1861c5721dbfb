//! SQLAlchemy's pools of connections. An async pool is entered on a greenlet, and awaited outside it.

use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "sqlalchemy",
    lock_waits: &["sqlalchemy.util.queue:*.get"],
    lock_releases: &["AsyncAdaptedQueue.put*"],
    ..Library::EMPTY
};
