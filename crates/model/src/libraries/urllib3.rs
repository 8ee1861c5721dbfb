//! The connections beneath requests, and their pool.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;

const REQUEST: DriverCall = DriverCall::begins(Http(&["method"]), &["url"])
    .to(&["self.host"], &["self.port"])
    .known_by(&[]);

pub const LIBRARY: Library = Library {
    package: "urllib3",
    lock_waits: &["HTTPConnectionPool._get_conn"],
    triggers: &[
        (Operation(&REQUEST), &["urllib3.connectionpool:HTTPConnectionPool._make_request"]),
        (
            Operation(&DriverCall::CONTINUES.known_by(&["self._fp"])),
            &[
                "urllib3.response:HTTPResponse._update_chunk_length",
                "urllib3.response:HTTPResponse._handle_chunk",
            ],
        ),
    ],
    ..Library::EMPTY
};
