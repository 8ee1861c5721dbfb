//! Short cuts for the steps that most generators and coroutines take. Each does nothing, and says so,
//! where the general way in `steps` is needed.

use yrs_model::NONE;
use yrs_system::clock::Stamp;
use yrs_system::memory::prefetch;

use super::calls::Recorder;
use crate::stack::call::{Activation, Callee, Ending, flag};
use crate::stack::running::WorkId;
use crate::suspensions::suspension::Suspension;
use crate::work::Waiting;

/// More suspensions than most tasks have.
const FETCHED_AHEAD: usize = 8;

impl Recorder {
    /// Continues a call where it left off. Gives the task that it suspended in.
    #[inline(always)]
    pub(crate) fn resume_plainly(
        &mut self,
        callee: Callee,
        at: Activation,
        now: Stamp,
    ) -> Option<WorkId> {
        let is_simple = !self.has_chain() && self.held_regions.is_empty();
        let slot = self.suspended.place_in_turn(at.frame, FETCHED_AHEAD, prefetch)?;
        let it =
            slot.as_ref().filter(|it| is_simple && it.is_plain() && it.progress.code == at.code)?;
        let parent = self.stack.innermost().map_or(NONE, |call| call.node);
        self.tree.is_place_for(it.place, (parent, self.strand), callee).then_some(())?;
        self.tree.count_resume(it.place);
        let mut earlier = it.progress.elapsed;
        if it.progress.awaiting {
            earlier += it.book_awaiting(&mut self.tree, now.wall);
            self.strands[self.strand].awaiting -= 1;
            self.awaiter_resumed_at = if it.progress.is_innermost { 0 } else { now.wall };
        }
        self.stack.push_resumed(it.place, at, it.flags, (earlier, earlier - it.before_yield), now);
        let task = it.task;
        *slot = None;
        Some(task)
    }

    /// Whether the last event resumed a coroutine that does nothing but resume the one that it awaits.
    /// It says so only once.
    #[inline(always)]
    pub fn has_just_resumed_awaiter(&mut self, last: Stamp) -> bool {
        std::mem::take(&mut self.awaiter_resumed_at) == last.wall
    }

    /// Ends a short step of the innermost call.
    #[inline(always)]
    pub(crate) fn suspend_plainly(
        &mut self,
        at: Activation,
        awaited: Option<Waiting>,
        now: Stamp,
    ) -> Option<()> {
        let depth = self.stack.calls.len().checked_sub(1)?;
        let (call, extra) = (self.stack.calls[depth], self.stack.extra(depth));
        let is_plain = call.activation == at
            && call.flags & (flag::ON_A_LINE | flag::HAS_SPLIT | flag::HAS_EXTRA)
                == flag::HAS_EXTRA
            && extra.overflow == NONE
            && now.wall - extra.step_began < self.least_long
            && !self.has_chain()
            && !(awaited.is_some() && self.tree.is_nested(call.node));
        let slot = self.suspended.place(at.frame);
        (is_plain && slot.is_none()).then_some(())?;
        let suspension = slot.insert(Suspension::of(&call, extra, awaited.is_some(), now.wall));
        let Some(directly) = awaited else {
            self.pop_known((call, extra), now, Ending::Yield);
            return Some(());
        };
        self.strands[self.tree[call.node].strand].awaiting += 1;
        (suspension.task, suspension.progress.is_innermost) = self.stack.begin_awaiting(now.wall);
        if suspension.task != NONE && suspension.progress.is_innermost {
            self.send_away(directly, now.wall);
        }
        self.pop_known((call, extra), now, Ending::Step);
        Some(())
    }
}
