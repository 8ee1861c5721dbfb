//! Logical paths: call paths on which a task, thread or job comes under the call that started it.

use std::ops::Index;

use crate::{FunctionId, Histogram};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LogicalPathKey {
    /// An earlier logical path, or [`NONE`](crate::NONE).
    pub parent: u32,
    pub function: FunctionId,
    /// Whether the parent started this function as a task, thread or job, instead of calling it.
    pub is_spawned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Spent {
    OnStack,
    Awaiting,
    /// In a block of another tag, whose partition has the details.
    InTag,
}

/// Own time on the critical path, by how it was [`Spent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency(pub [u64; 3]);

impl Latency {
    pub fn add(&mut self, other: Self) {
        self.0 = std::array::from_fn(|at| self.0[at].saturating_add(other.0[at]));
    }
}

impl Index<Spent> for Latency {
    type Output = u64;
    fn index(&self, spent: Spent) -> &u64 {
        &self.0[spent as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogicalPath {
    pub key: LogicalPathKey,
    pub latency: Latency,
}

/// The logical path that had most of a task's step, and the innermost coroutine on it.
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
