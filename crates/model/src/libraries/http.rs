//! The standard library's HTTP client, which also reads the responses of urllib3.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;

const REQUEST: DriverCall = DriverCall::begins(Http(&["method"]), &["url"])
    .to(&["self._tunnel_host", "self.host"], &["self._tunnel_port", "self.port"]);

pub const LIBRARY: Library = Library {
    package: "http",
    triggers: &[
        (
            Operation(&REQUEST),
            &["http.client:HTTPConnection._send_request", "http.client:HTTPConnection.putrequest"],
        ),
        (
            Operation(&DriverCall::CONTINUES),
            &[
                "http.client:HTTPConnection.send",
                "http.client:HTTPConnection.getresponse",
                "http.client:HTTPResponse.begin",
                "http.client:HTTPResponse.read*",
            ],
        ),
    ],
    ..Library::EMPTY
};
