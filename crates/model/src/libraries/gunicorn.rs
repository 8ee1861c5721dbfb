//! gunicorn's arbiter and workers.

use super::entry::IdleState::*;
use super::entry::Library;

pub const LIBRARY: Library =
    Library { package: "gunicorn", idle_states: &[(Serving, &["run", "*.run"])], ..Library::EMPTY };
