//! gevent. Its `spawn` is compiled, so the hook asks a new greenlet who started it.

use super::entry::IdleState::*;
use super::entry::Library;
use super::entry::Role::*;

pub const LIBRARY: Library = Library {
    package: "gevent",
    roles: &[
        (Loop, &["run", "Hub.run"]),
        (Outside, &["sleep", "*.sleep*", "*Socket*", "*socket*:*"]),
        (Join, &["*.join", "*.result", "*.exception"]),
        (Signal, &["*.wait", "*.get"]),
    ],
    idle_states: &[(Acquiring, &["*.acquire"])],
    producers: &["*.put", "*.put_nowait", "*.send"],
    has_thread_pools: true,
    ..Library::EMPTY
};
