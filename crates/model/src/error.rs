//! Everything that can go wrong, in words meant for the user.

use std::io;
use std::path::{Path, PathBuf};

use crate::Text;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request makes no sense, or this profile cannot answer it.
    #[error("{0}")]
    Usage(String),
    /// The input is not a usable profile.
    #[error("{0}")]
    Format(String),
    #[error("{0}")]
    CrossSession(String),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn damaged(what: impl std::fmt::Display) -> Self {
        Self::Format(format!("the profile is damaged: {what}"))
    }

    pub fn not_a_profile() -> Self {
        Self::Format("not a profile (expected a yappi_rs, pstats or ystat file)".into())
    }

    pub fn truncated() -> Self {
        Self::Format("the profile is truncated".into())
    }

    /// Names the file that the error is about.
    pub fn in_file(self, path: &Path) -> Self {
        match self {
            Self::Format(cause) => Self::Format(format!("{}: {cause}", Text::from(path))),
            Self::Io(source) => Self::File { path: path.to_owned(), source },
            other => other,
        }
    }
}
