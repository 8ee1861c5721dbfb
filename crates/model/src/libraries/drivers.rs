//! What the table can say about the functions through which a library reaches outside the process.

use crate::operations::sql::Dialect;

/// Where to find a value: the name of an argument, and then attributes, keys or indices, such as `self.address.0`. The
/// first that gives anything but `None` counts. A compiled method has `self`, `result`, and its first argument as `0`.
pub type Lookups = &'static [&'static str];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The text is a statement.
    Sql(Dialect),
    /// The text is a path or a URL, and these find the method.
    Http(Lookups),
    /// The text is a command.
    Redis,
    /// The text is a list of commands.
    RedisPipeline,
    /// The text is a program, and these find whether a shell runs instead.
    Process(Lookups),
    /// The text is a command line for a shell.
    Shell,
    /// The text is a host's name.
    Dns,
}

#[derive(Debug, PartialEq, Eq)]
pub struct DriverCall {
    /// `None` for a call that goes on with an earlier operation, as fetching rows does.
    pub protocol: Option<Protocol>,
    pub text: Lookups,
    pub host: Lookups,
    pub port: Lookups,
    /// What later calls know the operation by, such as a cursor.
    pub object: Lookups,
    /// A package that reports these operations itself, from another thread.
    pub unless_called_by: Option<&'static str>,
}

impl DriverCall {
    /// Goes on with the operation of `self`. Inside another operation, it makes `self` stand for that one.
    pub(super) const CONTINUES: Self = Self {
        protocol: None,
        text: &[],
        host: &[],
        port: &[],
        object: &["self"],
        unless_called_by: None,
    };

    pub(super) const fn begins(protocol: Protocol, text: Lookups) -> Self {
        Self { protocol: Some(protocol), text, ..Self::CONTINUES }
    }

    pub(super) const fn to(self, host: Lookups, port: Lookups) -> Self {
        Self { host, port, ..self }
    }

    pub(super) const fn known_by(self, object: Lookups) -> Self {
        Self { object, ..self }
    }
}
