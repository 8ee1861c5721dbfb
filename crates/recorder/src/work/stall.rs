//! Which function is to blame for a task's long step.

use yrs_model::FunctionId;

use super::LogicalPathId;
use crate::Labels;

/// The labels of a long call, and the innermost coroutine that it ran in.
type Culprit = (Labels, FunctionId);

/// As many as an await chain has in a web framework.
const USUAL_CALLS: usize = 32;

/// The long calls of one step.
#[derive(Default)]
pub struct Step {
    /// Few steps stall, so a path's calls are added up only when they must be.
    calls: Vec<(LogicalPathId, u64, Culprit)>,
    /// For each step of an eagerly started task: when it began, and the total time of the earlier such steps.
    others: Vec<(u64, u64)>,
    in_others: u64,
}

impl Step {
    /// How much of `from..now` was this task's own time.
    pub fn length(&self, from: u64, now: u64) -> u64 {
        let first = self.others.get(self.others.partition_point(|it| it.0 < from));
        (now - from).saturating_sub(first.map_or(0, |it| self.in_others - it.1))
    }

    pub fn note_other(&mut self, from: u64, now: u64) {
        self.others.push((from, self.in_others));
        self.in_others += now - from;
    }

    pub fn note_call(&mut self, logical: LogicalPathId, (from, now): (u64, u64), who: Culprit) {
        if self.calls.len() == self.calls.capacity() {
            self.add_up();
            self.calls.reserve(self.calls.len().max(USUAL_CALLS));
        }
        self.calls.push((logical, self.length(from, now), who));
    }

    /// Leaves one entry for each path, in order. It has the culprit of the path's first call.
    fn add_up(&mut self) {
        self.calls.sort_by_key(|it| it.0);
        self.calls.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
    }

    /// The innermost path that took at least half of the step. A path's id is greater than its callers'.
    pub fn culprit(mut self, length: u64) -> Option<(LogicalPathId, Culprit)> {
        self.add_up();
        let (logical, _, who) = self.calls.into_iter().rfind(|it| 2 * it.1 >= length)?;
        Some((logical, who))
    }
}
