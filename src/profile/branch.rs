//! Logical paths, on which started work comes under the call that started it.

use super::{FunctionId, Histogram};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BranchKey {
    /// An earlier branch, or [`NONE`](super::NONE).
    pub parent: u32,
    pub function: FunctionId,
    /// Whether its parent started it, and did not call it.
    pub is_spawned: bool,
}

/// Own time on the critical path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub on_stack: u64,
    pub awaiting: u64,
}

impl Latency {
    pub fn add(&mut self, other: Self) {
        self.on_stack = self.on_stack.saturating_add(other.on_stack);
        self.awaiting = self.awaiting.saturating_add(other.awaiting);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub key: BranchKey,
    pub latency: Latency,
}

/// The branch that had most of a task's step, and the innermost coroutine on it.
pub type StallKey = (u32, FunctionId);

/// A step shorter than this is no stall.
pub const LEAST_STALL_NS: u64 = 1_000_000;

/// Steps during which an event loop could do nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stalls {
    pub longest: u64,
    pub lengths: Histogram,
}

impl Stalls {
    pub fn note(&mut self, length: u64) {
        self.longest = self.longest.max(length);
        self.lengths.note(length);
    }

    pub fn add(&mut self, other: &Self) {
        self.longest = self.longest.max(other.longest);
        self.lengths.add(&other.lengths);
    }
}
