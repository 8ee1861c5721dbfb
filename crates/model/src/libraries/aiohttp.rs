//! aiohttp's client and server.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::RequestKind;
use super::entry::Trigger::*;

const REQUEST: DriverCall = DriverCall::begins(Http(&["method"]), &["str_or_url"])
    .to(&["self._base_url"], &[])
    .known_by(&[]);

pub const LIBRARY: Library = Library {
    package: "aiohttp",
    triggers: &[
        (Operation(&REQUEST), &["aiohttp.client:ClientSession._request"]),
        (
            Operation(&DriverCall::CONTINUES),
            &[
                "aiohttp.client_reqrep:ClientResponse.start",
                "aiohttp.client_reqrep:ClientResponse.read",
            ],
        ),
        (BeginTask, &["aiohttp.web_protocol:RequestHandler._handle_request"]),
        (Request(RequestKind::Aiohttp), &["aiohttp.web_app:Application._handle"]),
    ],
    runs_lifespan: &["aiohttp.web_app:Application.startup", "aiohttp.web_app:Application.cleanup"],
    ..Library::EMPTY
};
