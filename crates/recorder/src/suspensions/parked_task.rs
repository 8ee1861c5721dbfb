//! A task whose coroutines all await together, kept as the stack that it left.
//!
//! Parking books no time. As the calls go back on the stack they are moved on by the time that they were away, so
//! each is booked once for all its steps. Whatever else needs them first turns them into [`Suspension`]s.

use yrs_model::{Measure, NONE};
use yrs_system::clock::Stamp;

use super::Suspension;
use crate::stack::{Stack, WorkId};
use crate::sums::Sums;
use crate::{Activation, Call, Callee, Ending, flag};

#[derive(Default)]
pub struct ParkedTask {
    pub id: WorkId,
    /// The root first.
    pub calls: Vec<Call>,
    /// In the time of the stack that it left.
    left_at: Stamp,
}

impl ParkedTask {
    /// Whether the calls from depth `root` up are all coroutines that would resume at the nodes that they have.
    #[inline(always)]
    pub fn is_possible(stack: &Stack, root: usize, Sums { tree, .. }: &Sums) -> bool {
        let (below, calls) = stack.calls.split_at(root);
        let function = |call: &Call| tree.paths.callee(call.place.path).function;
        let mut parent = below.last().map_or(NONE, |it| it.place.node);
        for call in calls {
            let (node, caller) = (call.place.node, std::mem::replace(&mut parent, call.place.node));
            // An enclosing call that stays on the stack does not await, so this call's node would have to change.
            let is_enclosed_below =
                || tree.is_nested(node) && below.iter().any(|it| function(it) == function(call));
            let is_plain = call.flags & !flag::INDEXED
                == flag::RESUMABLE | flag::AWAITS | flag::RANKED
                && call.place.overflow == NONE;
            if !is_plain || tree.parent(node) != caller || is_enclosed_below() {
                return false;
            }
        }
        true
    }

    /// Takes the calls from depth `root` up off the stack. This value's memory is reused.
    #[inline(always)]
    pub fn leave(
        mut self,
        id: WorkId,
        root: usize,
        stack: &mut Stack,
        sums: &mut Sums,
        now: Stamp,
    ) -> Self {
        (self.id, self.left_at) = (id, stack.local(now));
        self.calls.clear();
        self.calls.reserve_exact(stack.calls.len() - root);
        self.calls.extend_from_slice(&stack.calls[root..]);
        stack.calls.truncate(root);
        stack.add_to_callees(self.unbooked());
        for call in &self.calls {
            sums.partitions[sums.tree[call.place.node].partition].suspended += 1;
        }
        sums.tree.pass(self.calls[0].place.node, true);
        self
    }

    /// The root's time that is not booked yet. Its callers have had that time as their callees' already.
    #[inline(always)]
    fn unbooked(&self) -> Stamp {
        self.left_at - self.calls[0].since
    }

    /// Whether this step of the root can take all the calls back to their nodes.
    #[inline(always)]
    pub fn can_return(
        &self,
        (callee, at): (Callee, Activation),
        stack: &Stack,
        sums: &Sums,
        now: Stamp,
    ) -> bool {
        let (root, local) = (&self.calls[0], stack.local(now));
        let mut valid = sums.partition;
        for call in &self.calls {
            let partition = sums.tree[call.place.node].partition;
            if partition != valid && !sums.is_recorded_as_current(partition) {
                return false;
            }
            valid = partition;
        }
        root.activation == at
            && sums.tree[root.place.node].site == callee.site
            && sums.tree.parent(root.place.node) == stack.parent_node()
            // Another greenlet's time may be behind.
            && local.cpu >= self.left_at.cpu
            && local.overhead >= self.left_at.overhead
    }

    /// Books the await, and readies the calls to be pushed on the stack for a step that begins `now`.
    #[inline(always)]
    pub fn prepare_to_return(&mut self, stack: &mut Stack, sums: &mut Sums, now: Stamp) {
        let (away, left) = (stack.local(now) - self.left_at, self.left_at.wall);
        stack.add_to_callees(self.unbooked().negated());
        let mut innermost = NONE;
        for call in &mut self.calls {
            innermost = call.place.node;
            sums.partitions[sums.tree[innermost].partition].suspended -= 1;
            let values = sums.tree.rare(innermost);
            values[Measure::Resumes] += 1;
            values[Measure::Awaited] = values[Measure::Awaited].saturating_add(away.wall);
            values.raise(Measure::MaxStep, left - call.step_began);
            let since_step_began = now.wall - std::mem::replace(&mut call.step_began, now.wall);
            call.earlier += since_step_began;
            call.unbroken += since_step_began;
            call.since += away;
            call.flags &= !flag::INDEXED;
        }
        let own = &mut sums.tree.rare(innermost)[Measure::AwaitedOwn];
        *own = own.saturating_add(away.wall);
        sums.tree.pass(innermost, false);
    }

    /// Books the calls' time on the stack, and passes `keep` each call's frame and suspension.
    pub fn split(&self, sums: &mut Sums, mut keep: impl FnMut(usize, Suspension, &mut Sums)) {
        let mut in_callee = Stamp::default();
        for (from_inside, mut call) in self.calls.iter().copied().rev().enumerate() {
            call.in_callees += in_callee;
            in_callee = sums.tree.book(&call, self.left_at, Ending::Step);
            let mut suspension = Suspension::of(&call, true, self.left_at.wall);
            (suspension.task, suspension.progress.is_innermost) = (self.id, from_inside == 0);
            keep(call.activation.frame, suspension, sums);
        }
    }
}
