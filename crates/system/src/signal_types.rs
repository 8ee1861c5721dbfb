//! The types of [`crate::signals`], which every platform shares.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Another process asks this one to end.
    Termination,
    /// The process cannot continue.
    Crash,
    Other,
}

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: std::ffi::c_int,
    pub name: &'static str,
    pub kind: Kind,
}

/// What a thread was doing when a signal stopped it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interrupted {
    Waiting,
    Running,
}
