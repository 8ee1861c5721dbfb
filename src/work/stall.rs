//! Which call is to blame for a task's long step.

use super::branches::BranchId;
use crate::profile::FunctionId;

/// `Whose` is whatever the recorder needs to book it.
pub struct Culprit<Whose> {
    pub branch: BranchId,
    /// The innermost that it ran in.
    pub coroutine: Option<FunctionId>,
    pub whose: Whose,
    pub from: u64,
    pub until: u64,
}

impl<Whose> Culprit<Whose> {
    /// Hears of each long call as it ends. The blame stays with a callee that had half of the call.
    pub fn or(mut self, later: Self) -> Self {
        let (ours, theirs, is_callee) =
            (self.until - self.from, later.until - later.from, later.from <= self.from);
        if is_callee {
            self.coroutine = self.coroutine.or(later.coroutine);
        }
        if ours * (1 + u64::from(is_callee)) >= theirs { self } else { later }
    }
}
