//! Name look-ups.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::MethodTrigger;
use super::entry::Trigger::*;

const LOOK_UP: DriverCall = DriverCall::begins(Dns, &["0", "host"]).known_by(&[]);

pub const LIBRARY: Library = Library {
    package: "socket",
    triggers: &[(Operation(&LOOK_UP), &["socket:getaddrinfo"])],
    methods: &[(
        MethodTrigger::Operation(&LOOK_UP),
        &["_socket:gethostbyname", "_socket:gethostbyname_ex"],
    )],
    ..Library::EMPTY
};
