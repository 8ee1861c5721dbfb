//! A task whose coroutines all await together, kept as the stack that it left.
//!
//! Parking books no time. As the calls go back on the stack they are moved on by the time that they were away, so
//! each is booked once for all its steps. Whatever else needs them first turns them into [`Suspension`]s.

use yrs_model::{Measure, NONE};
use yrs_system::clock::Stamp;

use super::Suspension;
use crate::stack::{Stack, WorkId};
use crate::sums::{RareValues, Sums, Tree};
use crate::{Call, Callee, Ending, PartitionId, flag};

pub struct ParkedTask {
    pub id: WorkId,
    /// The root first.
    pub calls: Vec<Call>,
    /// In the time of the stack that it left.
    left_at: Stamp,
    /// The partition that all the calls are in, or [`NONE`].
    only_partition: PartitionId,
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
            let is_plain = call.flags & !(flag::INDEXED | flag::NEEDED | flag::OPERATION)
                == flag::RESUMABLE | flag::AWAITS | flag::RANKED
                && call.place.overflow == NONE;
            if !is_plain || tree.parent(node) != caller || is_enclosed_below() {
                return false;
            }
        }
        true
    }

    /// Takes the calls from depth `root` up off the stack. The memory of `calls` is reused.
    #[inline(always)]
    pub fn leave(
        id: WorkId,
        root: usize,
        mut calls: Vec<Call>,
        stack: &mut Stack,
        sums: &mut Sums,
        now: Stamp,
    ) -> Self {
        calls.clear();
        calls.reserve_exact(stack.calls.len() - root);
        calls.extend_from_slice(&stack.calls[root..]);
        let left_at = stack.local(now);
        let (unbooked, node) = (left_at - stack.calls[root].since, stack.calls[root].place.node);
        let partition = sums.tree[node].partition;
        let is_uniform = stack.calls[root + 1..]
            .iter()
            .all(|it| sums.tree[it.place.node].partition == partition);
        stack.calls.truncate(root);
        stack.add_to_callees(unbooked);
        sums.tree.pass(node, true);
        let task =
            Self { id, calls, left_at, only_partition: if is_uniform { partition } else { NONE } };
        task.count(sums, 1);
        task
    }

    /// The partitions that the calls are in, some of them perhaps several times.
    fn partitions<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = PartitionId> + 'a {
        let mut previous = NONE;
        let all = self.calls.iter().map(|call| tree[call.place.node].partition);
        all.filter(move |&it| std::mem::replace(&mut previous, it) != it)
    }

    /// Changes the partitions' counts of suspended calls, of which it matters only whether they are zero.
    #[inline(always)]
    fn count(&self, Sums { tree, partitions, .. }: &mut Sums, change: i32) {
        if self.only_partition != NONE {
            let count = &mut partitions[self.only_partition].suspended;
            return *count = count.wrapping_add_signed(change);
        }
        for partition in self.partitions(tree) {
            let count = &mut partitions[partition].suspended;
            *count = count.wrapping_add_signed(change);
        }
    }

    /// The root's time that is not booked yet. Its callers have had that time as their callees' already.
    #[inline(always)]
    fn unbooked(&self) -> Stamp {
        self.left_at - self.calls[0].since
    }

    /// Whether this step of the root can take all the calls back to their nodes.
    #[inline(always)]
    pub fn can_return(&self, callee: Callee, stack: &Stack, sums: &Sums, now: Stamp) -> bool {
        let (root, local) = (&self.calls[0], stack.local(now));
        let is_recorded_as_before = match self.only_partition {
            NONE => self.partitions(&sums.tree).all(|it| sums.is_recorded_as_current(it)),
            only => only == sums.partition || sums.is_recorded_as_current(only),
        };
        is_recorded_as_before
            && sums.tree[root.place.node].site == callee.site
            && sums.tree.parent(root.place.node) == stack.parent_node()
            // Another greenlet's time may be behind.
            && local.cpu >= self.left_at.cpu
            && local.overhead >= self.left_at.overhead
    }

    /// Books the await, and pushes the calls on the stack for a step that begins `now`.
    #[inline(always)]
    pub fn put_back(&self, stack: &mut Stack, sums: &mut Sums, now: Stamp) {
        let (away, left) = (stack.local(now) - self.left_at, self.left_at.wall);
        stack.add_to_callees(self.unbooked().negated());
        self.count(sums, -1);
        let root = stack.calls.len();
        stack.calls.extend_from_slice(&self.calls);
        let Some((innermost, outer)) = stack.calls[root..].split_last_mut() else { return };
        for call in outer {
            resume(call, sums.tree.rare(call.place.node), left, away);
        }
        sums.tree.pass(innermost.place.node, false);
        let values = sums.tree.rare(innermost.place.node);
        values[Measure::AwaitedOwn] = values[Measure::AwaitedOwn].saturating_add(away.wall);
        resume(innermost, values, left, away);
    }

    /// For a task that has ended without an event. Its time on the stack is booked, and it awaits no longer.
    #[cold]
    pub fn discard(&self, sums: &mut Sums) {
        self.split(sums, |_, stale, sums| stale.uncount(sums));
    }

    /// Books the calls' time on the stack, and passes `keep` each call's frame and suspension.
    pub fn split(&self, sums: &mut Sums, mut keep: impl FnMut(usize, Suspension, &mut Sums)) {
        self.count(sums, -1);
        let mut in_callee = Stamp::default();
        for (from_inside, mut call) in self.calls.iter().copied().rev().enumerate() {
            call.in_callees += in_callee;
            in_callee = sums.tree.book(&call, self.left_at, Ending::Step);
            let mut suspension = Suspension::of(&call, true, self.left_at.wall);
            (suspension.task, suspension.progress.is_innermost) = (self.id, from_inside == 0);
            suspension.count(sums);
            keep(call.activation.frame, suspension, sums);
        }
    }
}

/// Books the await of a call that `left` the stack at that wall time, and moves the call on by its time `away`.
#[inline(always)]
fn resume(call: &mut Call, values: &mut RareValues, left: u64, away: Stamp) {
    let step = left - std::mem::replace(&mut call.step_began, left + away.wall);
    values[Measure::Resumes] += 1;
    values[Measure::Awaited] = values[Measure::Awaited].saturating_add(away.wall);
    values.raise(Measure::MaxStep, step);
    call.flags &= !flag::INDEXED;
    call.since += away;
    call.earlier += step + away.wall;
    call.unbroken += step + away.wall;
}
