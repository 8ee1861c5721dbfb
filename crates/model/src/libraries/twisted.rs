//! Twisted's reactor.

use super::entry::IdleState::*;
use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "twisted", idle_states: &[(Serving, &["*.mainLoop"])], ..Library::EMPTY };
