//! A partition's operations.

use std::collections::BTreeMap;

use crate::{FunctionId, Histogram, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TemplateLine {
    pub name: Text,
    pub line: u32,
}

/// An operation, and the place that made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OperationKey {
    /// See [`Function::operation`](crate::Function::operation).
    pub operation: FunctionId,
    /// The logical path of the operation's frame, or [`NONE`](crate::NONE).
    pub logical: u32,
    /// The user's innermost function, or [`NONE`](crate::NONE). It is on that path unless it began before recording did.
    pub caller: FunctionId,
    /// In the caller. Zero if it is not known.
    pub line: u32,
    pub template: Option<TemplateLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperationSums {
    /// Counted as they begin.
    pub calls: u64,
    /// Elapsed time, whether on the stack or awaiting.
    pub time: u64,
    pub longest: u64,
    /// Of those that have ended.
    pub durations: Histogram,
}

pub type Operations = BTreeMap<OperationKey, OperationSums>;

impl OperationSums {
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
        self.durations.add(&other.durations);
    }
}

impl std::fmt::Display for TemplateLine {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.name, self.line)
    }
}
