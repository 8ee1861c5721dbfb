//! Flask's requests.

use super::entry::Trigger::*;
use super::entry::{Library, RequestKind};

pub const LIBRARY: Library = Library {
    package: "flask",
    triggers: &[
        (Routing, &["flask.app:Flask.create_url_adapter"]),
        (Request(RequestKind::Wsgi), &["flask.app:Flask.wsgi_app"]),
    ],
    ..Library::EMPTY
};
