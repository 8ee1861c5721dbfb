//! The operating system's calls, behind safe functions. Nothing here knows of Python or of profiles.

pub mod barrier;
