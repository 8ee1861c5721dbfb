//! Judges each call for light mode, which switches off functions whose calls are all tiny.

use yrs_model::FunctionId;
use yrs_system::clock::Stamp;

use super::Stack;
use crate::Activation;
use crate::sums::Sums;

/// A call or a step that computes for this long is worth seeing every time.
const LONG_NS: u64 = 500_000;
/// No library has more calls than this beneath the function of a thread or a job.
const MOST_RUNNERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The call computed for this many nanoseconds, not counting the profiler's overhead.
    Tiny(u64),
    /// The call has waited or run long, or a logical path, a block or a region goes through it.
    Needed,
}

impl Stack {
    /// Marks the calls that are open now, and one that begins now, as needed by light mode.
    #[inline]
    pub(crate) fn need_open_calls(&mut self, wall: u64) {
        self.needed_at = Some(wall);
    }

    /// For a call or a step that is about to end. `None` unless `at` is the innermost call.
    #[inline]
    pub fn verdict(&self, at: Activation, now: Stamp) -> Option<Verdict> {
        let call = self.innermost().filter(|call| call.activation == at)?;
        let began = call.step_began;
        // Time that a reading has already booked is assumed to be CPU time.
        let unbooked = self.local(now) - call.since;
        let booked = call.since.wall - began;
        let cpu = (booked + unbooked.cpu).saturating_sub(unbooked.overhead);
        let is_needed = cpu >= LONG_NS || self.needed_at >= Some(began);
        Some(if is_needed { Verdict::Needed } else { Verdict::Tiny(cpu) })
    }

    /// The innermost call's caller, if that is close enough to the root to be a thread's or job's runner.
    pub fn caller_near_root(&self, sums: &Sums) -> Option<FunctionId> {
        let root = self.works.last().filter(|it| it.is_spawned && !it.work.is_task)?.depth?;
        let depth = self.calls.len().checked_sub(2).filter(|&it| it < root + MOST_RUNNERS)?;
        Some(sums.tree.paths.callee(self.calls[depth].place.path).function)
    }
}
