//! The responses of Flask.

use super::entry::{Library, Trigger};

pub const LIBRARY: Library = Library {
    package: "werkzeug",
    triggers: &[(Trigger::Closed, &["werkzeug.wrappers.response:Response.close"])],
    ..Library::EMPTY
};
