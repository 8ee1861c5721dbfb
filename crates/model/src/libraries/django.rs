//! Django's requests.

use super::entry::Library;
use super::entry::Trigger::*;

pub const LIBRARY: Library = Library {
    package: "django",
    triggers: &[(Routing, &["django.core.handlers.base:BaseHandler.resolve_request"])],
    ..Library::EMPTY
};
