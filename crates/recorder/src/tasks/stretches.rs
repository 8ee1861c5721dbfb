//! The stretches of operations that are open on one thread.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use yrs_model::FunctionId;

use crate::work::{LogicalPathId, LogicalPathRef, OpenOperation};
use crate::{Activation, Labels};

/// What ends a stretch of an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The end of the innermost call.
    Return,
    /// [`TaskTracker::end_operation`](super::TaskTracker::end_operation), given this number.
    Told(usize),
}

pub(super) struct Stretch {
    pub operation: OpenOperation,
    pub until: Until,
    pub path: LogicalPathRef,
    pub line: u32,
    pub labels: Labels,
    pub began: u64,
    pub booked_until: u64,
}

#[derive(Default)]
pub struct Stretches {
    /// By the call that they began in, outermost first.
    pub(super) open: FxHashMap<Activation, SmallVec<[Stretch; 1]>>,
    /// By an operation's path and a call's plain one, the call's path inside the operation.
    pub(super) paths: FxHashMap<(LogicalPathId, LogicalPathId), LogicalPathRef>,
}

impl Stretches {
    #[inline(always)]
    pub(super) fn are_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The innermost operation that is open in this call.
    pub fn open_in(&self, call: Activation) -> Option<FunctionId> {
        Some(self.open.get(&call)?.last()?.operation.0.key.operation)
    }
}
