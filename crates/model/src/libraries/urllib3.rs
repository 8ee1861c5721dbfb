//! The pool of connections beneath requests.

use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "urllib3", lock_waits: &["HTTPConnectionPool._get_conn"], ..Library::EMPTY };
