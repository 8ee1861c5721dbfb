//! The requests of Starlette and FastAPI. Every response goes out through the middleware for errors.

use super::entry::Trigger::*;
use super::entry::{Library, RequestKind};

pub const LIBRARY: Library = Library {
    package: "starlette",
    triggers: &[
        (Request(RequestKind::Asgi), &["starlette.applications:Starlette.__call__"]),
        (Sent, &["starlette.middleware.errors:ServerErrorMiddleware.__call__.<locals>._send"]),
    ],
    runs_lifespan: &["starlette.routing:Router.lifespan"],
    ..Library::EMPTY
};
