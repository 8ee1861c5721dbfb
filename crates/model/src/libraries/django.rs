//! Django's requests and templates.

use super::entry::Trigger::*;
use super::entry::{Library, RequestKind};

pub const LIBRARY: Library = Library {
    package: "django",
    renders_templates: &["django.template.base:Template.render"],
    triggers: &[
        (Routing, &["django.core.handlers.base:BaseHandler.resolve_request"]),
        (Request(RequestKind::Wsgi), &["django.core.handlers.wsgi:WSGIHandler.__call__"]),
        (Request(RequestKind::Asgi), &["django.core.handlers.asgi:ASGIHandler.__call__"]),
        (Closed, &["django.http.response:HttpResponseBase.close"]),
        (Sent, &["django.core.handlers.asgi:ASGIHandler.send_response"]),
    ],
    ..Library::EMPTY
};
