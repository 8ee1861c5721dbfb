//! The pool of connections beneath httpx.

use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "httpcore", lock_waits: &["*.wait_for_connection"], ..Library::EMPTY };
