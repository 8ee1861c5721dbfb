//! Jinja's templates.

use super::entry::Library;

pub const LIBRARY: Library = Library {
    package: "jinja2",
    renders_templates: &["Template.render*", "Template.generate*"],
    ..Library::EMPTY
};
