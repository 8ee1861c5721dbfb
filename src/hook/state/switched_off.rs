//! The code that light mode has switched off.
//!
//! The interpreter remembers that until it is told otherwise, so this outlives a store and a fork.

use rustc_hash::FxHashMap;

use crate::profile::PartialFunctions;

/// Which of its events the interpreter may be told not to report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Silence {
    /// A recorded call may still be open.
    Entries,
    EntriesAndExits,
}

#[derive(Clone, Default)]
pub struct SwitchedOff {
    /// A serial number for this stretch of light mode. Without one, nothing more may be silenced.
    pub round: Option<u64>,
    /// By address.
    pub codes: FxHashMap<usize, Silence>,
    pub functions: PartialFunctions,
}

impl SwitchedOff {
    pub fn may_silence(&self, code: usize, events: Silence) -> bool {
        self.round.is_some() && self.codes.get(&code).is_some_and(|&allowed| allowed >= events)
    }
}
