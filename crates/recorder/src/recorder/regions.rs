//! Regions: named stretches of a function, which suspend with it and may outlive it.

use yrs_model::FunctionId;
use yrs_system::clock::Stamp;

use super::Recorder;
use crate::stack::AwaitKind;
use crate::work::Spawn;
use crate::{Activation, Call, Ending, flag};

/// Describes a region's owner that is a generator or coroutine whose steps are not reported.
#[derive(Clone, Copy, Debug)]
pub struct Unreported {
    pub awaits: bool,
}

impl Recorder {
    /// Opens a region in the interpreter frame at `owner`.
    #[inline]
    pub fn enter_region(
        &mut self,
        region: FunctionId,
        owner: usize,
        unreported: Option<Unreported>,
        now: Stamp,
    ) {
        let flags = match unreported {
            Some(Unreported { awaits: true }) => flag::FLOATING | flag::AWAITS,
            Some(_) => flag::FLOATING,
            None => self.stack.innermost().map_or(0, |call| call.flags & flag::AWAITS),
        };
        self.suspensions.has_had_floating_region |= unreported.is_some();
        self.stack.need_open_calls(now.wall);
        let place = self.locate(region.into());
        self.sums.tree.count_call_in_steps(place);
        let activation = Activation { code: region as usize, frame: owner };
        self.stack.push_step(place, activation, flags | flag::REGION, 0, now);
    }

    /// Closes the innermost open region of this name, if there is one.
    #[inline]
    pub fn exit_region(&mut self, region: FunctionId, now: Stamp) {
        let is_it = |call: &Call| call.has(flag::REGION) && call.activation.code == region as usize;
        let Some(depth) = self.stack.calls.iter().rposition(is_it) else { return };
        if depth + 1 == self.stack.calls.len() {
            return self.pop_any(now, Ending::Call);
        }
        // The calls above the region are still running: `ExitStack.__exit__`, for example.
        for call in self.lift(depth, now, |at, _| at > depth) {
            self.put_back(&call, now);
        }
    }

    /// Ends the calls from `depth` up, and keeps the regions among them until `owner` resumes.
    pub(super) fn hold_regions(
        &mut self,
        depth: usize,
        owner: usize,
        awaited: Option<AwaitKind>,
        now: Stamp,
    ) {
        while let Some(call) = self.stack.calls[depth..].last() {
            if !call.has(flag::REGION) {
                self.pop(now, Ending::Call);
            } else if let Some(region) = self.suspend_innermost(awaited, now) {
                self.suspensions.hold_region(owner, region);
            }
        }
    }

    /// Continues the regions that were open when the frame at `owner` suspended.
    pub fn resume_regions(&mut self, owner: usize, now: Stamp) {
        for region in self.suspensions.take_regions(owner, &mut self.sums, now.wall).iter().rev() {
            self.stack.need_open_calls(now.wall);
            let (callee, partition) = self.sums.tree.key_of(region.place);
            let partition = self.sums.under_current_subscriptions(partition);
            let place = self.stack.locate(&mut self.sums, callee, partition);
            self.sums.tree.count_resume(place);
            let activation = Activation { code: region.progress.code, frame: owner };
            self.stack.push_step(place, activation, region.flags, region.progress.elapsed, now);
        }
    }

    /// The `contextvars` context has changed, maybe to one that stands for a pool's job. That means that a task
    /// has suspended, which matters if nothing else reported it. `then` is the time of the previous event.
    #[inline(always)]
    pub fn change_context(&mut self, job: Option<Box<Spawn>>, then: Stamp) {
        self.tasks().switch_context(job);
        if self.has_floating_regions() {
            self.hold_floating_regions(|_| true, then);
        }
    }

    /// Whether regions may have been suspended or resumed without the recorder being told.
    #[inline]
    pub fn has_floating_regions(&self) -> bool {
        self.suspensions.has_regions() || self.floating_region().is_some()
    }

    #[inline]
    fn floating_region(&self) -> Option<&Call> {
        self.stack.innermost().filter(|call| call.has(flag::FLOATING))
    }

    /// Suspends the regions whose owners have suspended since the previous event, which was at `then`.
    pub fn hold_floating_regions(&mut self, has_suspended: impl Fn(usize) -> bool, then: Stamp) {
        while let Some(region) = self.floating_region()
            && has_suspended(region.activation.frame)
        {
            let awaited = region.has(flag::AWAITS).then_some(AwaitKind::Other);
            self.hold_regions(self.stack.calls.len() - 1, region.activation.frame, awaited, then);
        }
    }
}
