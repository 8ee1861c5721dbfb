//! Child processes. Waiting for one belongs to the operation that started it.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;

const START: DriverCall =
    DriverCall::begins(Process(&["shell"]), &["executable", "args.0", "args"]);

pub const LIBRARY: Library = Library {
    package: "subprocess",
    triggers: &[
        (Operation(&START), &["subprocess:Popen._execute_child"]),
        (
            Operation(&DriverCall::CONTINUES),
            &["subprocess:Popen.communicate", "subprocess:Popen.wait"],
        ),
    ],
    ..Library::EMPTY
};
