//! Flask's requests.

use super::entry::Library;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "flask",
    triggers: &[(Routing, &["flask.app:Flask.create_url_adapter"])],
    ..Library::EMPTY
};
