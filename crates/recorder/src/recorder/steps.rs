//! Generators and coroutines: one call made of several steps.

use yrs_model::{Measure, NONE};
use yrs_system::clock::Stamp;

use super::Recorder;
use crate::stack::AwaitKind;
use crate::suspensions::{Progress, Suspension};
use crate::{Activation, Callee, NodeRef, flag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    First,
    Resumed,
    /// An exception was thrown in. The frames that were awaiting this call are not on the stack.
    Thrown,
}

fn flags(awaits: bool) -> u16 {
    flag::RESUMABLE | if awaits { flag::AWAITS } else { 0 }
}

impl Recorder {
    /// Begins a step. For a resumed call that has no suspension in this recorder, does nothing and
    /// returns `false`: follow up with [`Self::adopt`].
    #[inline(always)]
    pub fn step(
        &mut self,
        callee: Callee,
        at: Activation,
        awaits: bool,
        entry: Entry,
        now: Stamp,
    ) -> bool {
        // A throw into a task enters its innermost frame, which may be a plain generator's. Parked tasks are found
        // only by their roots, so they are split first. Then no stale suspension at that frame is used either.
        if entry == Entry::Thrown && (awaits || self.stack.running_task().is_none()) {
            self.suspensions.split_parked_tasks(&mut self.sums);
        }
        if entry == Entry::First {
            self.begin_in_steps(callee, at, awaits, now);
        } else if let Some(task) =
            self.suspensions.resume_in_place(callee, at, &mut self.stack, &mut self.sums, now)
        {
            if awaits {
                self.tasks().enter_task(task, entry == Entry::Thrown, now.wall);
            }
        } else {
            return self.resume_call(callee, at, awaits, entry, now);
        }
        true
    }

    #[inline(always)]
    fn begin_in_steps(&mut self, callee: Callee, activation: Activation, awaits: bool, now: Stamp) {
        // Frame addresses are reused at once, and some generators end without an event.
        if self.suspensions.has_frame(activation.frame)
            && let Some(task) = self.suspensions.discard(activation.frame, &mut self.sums)
        {
            self.tasks.remove_rooted_at(task, activation.frame);
        }
        if let Some(spawn) = self.tasks().take_spawn(activation.frame, awaits) {
            return self.tasks().begin_spawned(spawn, callee, activation, flags(awaits), now);
        }
        let place = self.locate(callee);
        self.sums.tree.count_call_in_steps(place);
        self.stack.push_step(place, activation, flags(awaits), 0, now);
        if awaits {
            self.tasks().enter_task(NONE, false, now.wall);
        }
    }

    #[inline(never)]
    fn resume_call(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        entry: Entry,
        now: Stamp,
    ) -> bool {
        let Some(suspension) = self.suspensions.take(activation, &mut self.sums, now.wall) else {
            return false;
        };
        let place = self.place_to_resume(callee, &suspension, awaits, entry);
        self.sums.tree.count_resume(place);
        let earlier = suspension.progress.elapsed;
        let times = (earlier, earlier - suspension.before_yield);
        self.stack.push_resumed(place, activation, suspension.flags, times, now);
        if awaits {
            self.tasks().enter_task(suspension.task, entry == Entry::Thrown, now.wall);
        }
        if let Some(line) = suspension.line {
            self.stack.continue_line(&mut self.sums, line.partition, line.slot, now);
        }
        if self.suspensions.has_regions() {
            self.resume_regions(activation.frame, now);
        }
        true
    }

    #[inline(always)]
    fn place_to_resume(
        &mut self,
        callee: Callee,
        &Suspension { place: left, has_moved, .. }: &Suspension,
        awaits: bool,
        how: Entry,
    ) -> NodeRef {
        let began_in = self.sums.tree[left.node].partition;
        // A coroutine stays with the tag it began under. A generator works for its consumer.
        let sums = &mut self.sums;
        let stays = began_in != sums.partition
            && awaits
            && sums.owner(began_in).context == sums.current().context;
        let partition =
            if stays { sums.under_current_subscriptions(began_in) } else { sums.partition };
        let parent = self.stack.parent_node();
        let has_same_caller = left.overflow == NONE
            && !has_moved
            && self.sums.tree.parent(left.node) == parent
            && self.sums.tree[left.node].site == callee.site;
        if partition == began_in && (has_same_caller || how == Entry::Thrown && awaits) {
            return left;
        }
        let logical = self.sums.tree.paths.callee(left.path).logical;
        self.stack.locate(&mut self.sums, Callee { logical, ..callee }, partition)
    }

    /// Begins a step of a call that this recorder has not seen. Without `progress` from another
    /// recorder, the call is counted as new.
    pub fn adopt(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        progress: Option<Progress>,
        now: Stamp,
    ) {
        self.suspensions.last_ended_frame = 0;
        // A task that is cancelled before it starts has a single step, which begins with a throw.
        let spawn = self.tasks().take_spawn(activation.frame, awaits);
        if let Some(spawn) = spawn.filter(|_| progress.is_none()) {
            return self.tasks().begin_spawned(spawn, callee, activation, flags(awaits), now);
        }
        let mut partition = self.sums.partition;
        if awaits && progress.is_none() {
            // A coroutine that began before recording also began before any capture.
            partition = self.sums.partitions.variant(partition, |it| it.labels.capture = None);
        }
        let place = self.stack.locate(&mut self.sums, callee, partition);
        let mut earlier = 0;
        if let Some(progress) = progress {
            let awaited = u64::from(progress.awaiting) * now.wall.saturating_sub(progress.since);
            let rare = self.sums.tree.rare(place.node);
            rare[Measure::Awaited] += awaited;
            rare[Measure::AwaitedOwn] += awaited * u64::from(progress.is_innermost);
            self.sums.tree.count_resume(place);
            earlier = progress.elapsed + awaited;
        } else {
            self.sums.tree.count_call_in_steps(place);
        }
        self.stack.push_step(place, activation, flags(awaits), earlier, now);
        if awaits {
            self.tasks().enter_task(NONE, false, now.wall);
        }
    }

    /// Ends a step that is not the last. `awaited` is `None` for a `yield`.
    #[inline(always)]
    pub fn suspend(&mut self, activation: Activation, awaited: Option<AwaitKind>, now: Stamp) {
        let recursive = &self.suspensions.recursive;
        if !(recursive.is_empty() || awaited.is_some() && recursive.may_go_on(&self.stack)) {
            self.suspensions.end_recursive_awaits(&mut self.sums);
        }
        if self.stack.is_innermost(activation) {
            self.keep_innermost(activation.frame, awaited, false, now);
        } else {
            self.suspend_with_regions(activation, awaited, now);
        }
    }

    #[inline(never)]
    fn suspend_with_regions(&mut self, at: Activation, awaited: Option<AwaitKind>, now: Stamp) {
        let Some(depth) = self.stack.depth_of(at) else { return };
        let is_nested =
            self.stack.calls[depth..].iter().any(|it| self.sums.tree.is_nested(it.place.node));
        self.hold_regions(depth + 1, at.frame, awaited, now);
        self.keep_innermost(at.frame, awaited, is_nested, now);
    }

    /// Suspends the innermost call, which has this frame, and keeps it until it resumes.
    #[inline(always)]
    fn keep_innermost(
        &mut self,
        frame: usize,
        awaited: Option<AwaitKind>,
        has_nested_region: bool,
        now: Stamp,
    ) {
        let is_recursive = has_nested_region || !self.suspensions.recursive.is_empty();
        let is_root = is_recursive && self.stack.running_task().is_some_and(|it| it.root == frame);
        let Some(suspension) = self.suspend_innermost(awaited, now) else { return };
        let Self { stack, sums, suspensions, .. } = self;
        if let Some(stale) = suspensions.by_frame.insert(frame, suspension) {
            stale.uncount(sums);
        }
        if awaited.is_some() && (is_recursive || sums.tree.is_nested(suspension.place.node)) {
            suspensions.recursive.add(frame, suspension.place, stack, &sums.tree);
            // After a throw, a call keeps its node even if its callers are not those of that node.
            let is_under_its_callers =
                sums.tree.parent(suspension.place.node) == stack.parent_node();
            if is_root && is_under_its_callers && !suspensions.has_regions() {
                suspensions.recursive.drop_if_self_contained(stack, &sums.tree);
            }
        }
    }

    /// A coroutine is about to end by an exception.
    pub fn count_raise(&mut self, activation: Activation) {
        if let Some(call) = self.stack.innermost().filter(|it| it.activation == activation) {
            self.sums.tree.rare(call.place.node)[Measure::Raised] += 1;
        }
    }

    /// Ends the suspended calls of code whose events will no longer be reported.
    pub fn end_suspended_calls_of(&mut self, code: usize, now: Stamp) {
        self.suspensions.split_parked_tasks(&mut self.sums);
        let calls = self.suspensions.by_frame.iter().filter(|(_, it)| it.progress.code == code);
        for frame in calls.map(|(frame, _)| frame).collect::<Vec<_>>() {
            self.give_up(Activation { code, frame }, now);
        }
    }

    /// Gives up a suspended call for another thread to continue, with its time booked up to `now`.
    pub fn release(&mut self, activation: Activation, now: Stamp) -> Option<Progress> {
        self.give_up(activation, now).map(|suspension| suspension.handed_over())
    }
}
