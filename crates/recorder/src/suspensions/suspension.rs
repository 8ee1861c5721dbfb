//! A generator, a coroutine or a region between two steps.

use yrs_model::{Measure, NONE};

use crate::stack::WorkId;
use crate::sums::{RareValues, Sums};
use crate::{Call, NodeRef, PartitionId, flag};

/// What a thread needs to know to continue a call that another thread suspended.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub code: usize,
    /// The call's wall time up to `since`.
    pub elapsed: u64,
    pub since: u64,
    /// Whether the time after `since` is the call's, as it is for an `await` but not a `yield`.
    pub awaiting: bool,
    /// Whether the call awaits no other coroutine.
    pub is_innermost: bool,
}

impl Progress {
    /// For a generator whose earlier steps nobody has timed.
    pub fn unknown(code: usize, since: u64) -> Self {
        Self { code, elapsed: 0, since, awaiting: false, is_innermost: false }
    }
}

#[derive(Clone, Copy)]
pub struct SuspendedLine {
    pub partition: PartitionId,
    pub slot: u32,
    pub is_outermost: bool,
}

#[derive(Clone, Copy)]
pub struct Suspension {
    pub progress: Progress,
    /// How much of the call's time came before its last `yield`.
    pub before_yield: u64,
    pub place: NodeRef,
    pub flags: u16,
    /// Recording stopped meanwhile, so the call may have ended unseen.
    pub(super) paused: bool,
    /// `place` is valid only for the awaited time. The next step must look up its own node.
    pub has_moved: bool,
    pub line: Option<SuspendedLine>,
    /// The task that the call is awaiting in, or [`NONE`].
    pub task: WorkId,
}

impl Suspension {
    /// For a call that is about to leave the stack.
    #[inline(always)]
    pub fn of(call: &Call, awaiting: bool, wall: u64) -> Self {
        let elapsed = call.call_time(wall);
        let code = call.activation.code;
        Self {
            progress: Progress { code, elapsed, since: wall, awaiting, is_innermost: false },
            before_yield: if awaiting { call.earlier - call.unbroken } else { elapsed },
            place: call.place,
            flags: call.flags & flag::LASTING,
            paused: false,
            has_moved: false,
            line: None,
            task: NONE,
        }
    }

    #[inline]
    pub fn is_accruing(&self) -> bool {
        self.progress.awaiting && !self.paused
    }

    /// The state that another thread would continue from.
    pub fn handed_over(&self) -> Progress {
        Progress { awaiting: self.is_accruing(), ..self.progress }
    }

    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        !self.paused && !self.has_moved && self.line.is_none() && self.place.overflow == NONE
    }

    /// Books the time from `progress.since` to `wall` to the values of the call's node, and returns that time.
    #[inline(always)]
    pub(super) fn book_awaiting(&self, values: &mut RareValues, wall: u64) -> u64 {
        let awaited = wall.saturating_sub(self.progress.since);
        values[Measure::Awaited] = values[Measure::Awaited].saturating_add(awaited);
        if self.progress.is_innermost {
            values[Measure::AwaitedOwn] = values[Measure::AwaitedOwn].saturating_add(awaited);
        }
        values.raise(Measure::MaxCall, self.progress.elapsed + awaited);
        awaited
    }

    /// Whether the call counts as one of its partition's suspended ones. A generator does not, since it works
    /// for whoever resumes it.
    #[inline(always)]
    fn is_counted(&self) -> bool {
        (self.progress.awaiting || self.flags & (flag::AWAITS | flag::REGION) != 0) && !self.paused
    }

    /// Adds a new suspension to its partition's count.
    #[inline(always)]
    pub fn count(&self, sums: &mut Sums) {
        if self.is_counted() {
            sums.partitions[sums.tree[self.place.node].partition].suspended += 1;
        }
    }

    /// Takes a suspension that is over out of its partition's count.
    #[inline(always)]
    pub fn uncount(&self, sums: &mut Sums) {
        if self.is_counted() {
            sums.partitions[sums.tree[self.place.node].partition].suspended -= 1;
        }
    }

    /// Books the time awaited up to `wall`.
    #[inline(always)]
    pub fn book(&mut self, sums: &mut Sums, wall: u64) {
        if !self.is_accruing() {
            return;
        }
        let awaited = self.book_awaiting(sums.tree.rare(self.place.node), wall);
        self.progress.since += awaited;
        self.progress.elapsed += awaited;
        if let Some(SuspendedLine { partition, slot, is_outermost: true }) = self.line {
            sums.partitions[partition].lines[slot as usize].values[Measure::Awaited] += awaited;
        }
    }
}
