//! The calls in which event loops and servers wait.

use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "selectors", keeps_idle_state: true, ..Library::EMPTY };
