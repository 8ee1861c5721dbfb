//! Which function is to blame for a task's long step.

use rustc_hash::FxHashMap;
use yrs_model::FunctionId;

use super::LogicalPathId;
use crate::Labels;

/// The labels of a long call, and the innermost coroutine that it ran in.
type Culprit = (Labels, FunctionId);

/// The long calls of one step.
#[derive(Default)]
pub struct Step {
    calls: FxHashMap<LogicalPathId, (u64, Culprit)>,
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

    pub fn note_call(
        &mut self,
        logical: LogicalPathId,
        from: u64,
        now: u64,
        who: impl FnOnce() -> Culprit,
    ) {
        let length = self.length(from, now);
        self.calls.entry(logical).or_insert_with(|| (0, who())).0 += length;
    }

    /// The innermost path that took at least half of the step. A path's id is greater than its callers'.
    pub fn culprit(self, length: u64) -> Option<(LogicalPathId, Culprit)> {
        let large = self.calls.into_iter().filter(|(_, (time, _))| 2 * time >= length);
        large.map(|(logical, (_, who))| (logical, who)).max_by_key(|it| it.0)
    }
}
