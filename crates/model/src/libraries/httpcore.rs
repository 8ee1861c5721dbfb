//! The connections beneath httpx, and their pool. A transport that stays in the process does not come here.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;

const REQUEST: DriverCall = DriverCall::begins(Http(&["request.method"]), &["request.url.target"])
    .to(&["request.url.host"], &["request.url.port", "request.url.scheme"])
    .known_by(&["request"]);

pub const LIBRARY: Library = Library {
    package: "httpcore",
    lock_waits: &["*.wait_for_connection"],
    triggers: &[
        (
            Operation(&REQUEST),
            &[
                "httpcore._sync.connection_pool:ConnectionPool.handle_request",
                "httpcore._async.connection_pool:AsyncConnectionPool.handle_async_request",
            ],
        ),
        (Operation(&DriverCall::CONTINUES), &["httpcore.*.http11:*Connection._receive_event"]),
        (
            Operation(&DriverCall::CONTINUES.known_by(&["request"])),
            &["httpcore.*.http2:*Connection._receive_stream_event"],
        ),
    ],
    ..Library::EMPTY
};
