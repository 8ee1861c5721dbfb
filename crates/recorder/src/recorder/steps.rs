//! Generators and coroutines: one call made of several steps.

use yrs_model::{Measure, NONE};
use yrs_system::clock::{Chore, Stamp};

use super::calls::Recorder;
use crate::stack::call::{Activation, Callee, Ending, Place, flag};
use crate::stack::open_calls::LineCursor;
use crate::stack::running::Running;
use crate::suspensions::suspension::{Progress, SuspendedLine, Suspension};
use crate::work::{Spawn, Waiting};

/// How a step begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    First,
    Resumed,
    /// An exception was thrown in. The frames that were awaiting it are not on the stack.
    Thrown,
}

fn flags(awaits: bool) -> u8 {
    flag::RESUMABLE | if awaits { flag::AWAITS } else { 0 }
}

impl Recorder {
    /// Begins a step. For a call that has no suspension here and is not new, it does nothing and
    /// gives `false`: follow up with [`Self::adopt`].
    #[inline(always)]
    pub fn step(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        entry: Entry,
        now: Stamp,
    ) -> bool {
        self.metered(
            Chore::Resuming,
            #[inline(always)]
            |it| it.begin_step(callee, activation, awaits, entry, now),
        )
    }

    #[inline(always)]
    fn begin_step(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        entry: Entry,
        now: Stamp,
    ) -> bool {
        if entry == Entry::First {
            self.begin_in_steps(callee, activation, awaits, now);
        } else if let Some(task) = self.resume_plainly(callee, activation, now) {
            if awaits {
                self.enter_task(task, entry == Entry::Thrown, now.wall);
            }
        } else {
            return self.resume_call(callee, activation, awaits, entry, now);
        }
        true
    }

    #[inline]
    fn begin_in_steps(&mut self, callee: Callee, activation: Activation, awaits: bool, now: Stamp) {
        // Frame addresses are reused at once, and some generators end without an event.
        if self.suspended.get(activation.frame).is_some() {
            self.discard(activation.frame);
        }
        if let Some(spawn) = self.take_spawn(activation.frame, awaits) {
            return self.begin_spawned(spawn, callee, activation, flags(awaits), now);
        }
        let place = self.place(callee, self.strand);
        self.tree.count_call_in_steps(place);
        self.stack.push_step(place, activation, flags(awaits), 0, now);
        awaits.then(|| self.enter_task(NONE, false, now.wall));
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
        let Some(suspension) = self.end_suspension(activation, now.wall) else { return false };
        let place = self.place_to_resume(callee, &suspension, awaits, entry);
        self.tree.count_resume(place);
        let earlier = suspension.progress.elapsed;
        let times = (earlier, earlier - suspension.before_yield);
        self.stack.push_resumed(place, activation, suspension.flags, times, now);
        awaits.then(|| self.enter_task(suspension.task, entry == Entry::Thrown, now.wall));
        if let Some(line) = suspension.line {
            self.continue_line(line.strand, line.slot, now);
        }
        if !self.held_regions.is_empty() {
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
    ) -> Place {
        let began_in = self.tree[left.node].strand;
        // A coroutine stays with the tag it began under. A generator works for its consumer.
        let stays = began_in == self.strand
            || awaits && self.strands[began_in].owner.context == self.context();
        let strand = match stays && began_in != self.strand {
            true => self.under_current_leases(began_in),
            false => self.strand,
        };
        let parent = self.stack.innermost().map_or(NONE, |call| call.node);
        let has_same_caller = left.overflow == NONE
            && !has_moved
            && self.tree.is_under(left.node, parent)
            && self.tree.paths[left.path].site == callee.site;
        match strand == began_in && (has_same_caller || how == Entry::Thrown && awaits) {
            true => left,
            false => {
                self.place(Callee { branch: self.tree.paths[left.path].branch(), ..callee }, strand)
            }
        }
    }

    /// Begins a step of a call that this recorder has not seen. Without `progress` from the
    /// recorder that has, it is counted as a new call.
    pub fn adopt(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        progress: Option<Progress>,
        now: Stamp,
    ) {
        // A task that is cancelled before its first step has only that, and it is thrown.
        if let Some(spawn) =
            self.take_spawn(activation.frame, awaits).filter(|_| progress.is_none())
        {
            return self.begin_spawned(spawn, callee, activation, flags(awaits), now);
        }
        // A coroutine that began before recording did also began before any capture.
        let is_older = awaits && progress.is_none();
        let strand = match is_older {
            true => self.strands.variant(self.strand, |owner| owner.marks.capture = None),
            false => self.strand,
        };
        let place = self.place(callee, strand);
        let mut earlier = 0;
        if let Some(progress) = progress {
            let awaited = u64::from(progress.awaiting) * now.wall.saturating_sub(progress.since);
            self.tree.rare(place.node)[Measure::Awaited] += awaited;
            self.tree.rare(place.node)[Measure::AwaitedOwn] +=
                awaited * u64::from(progress.is_innermost);
            self.tree.count_resume(place);
            earlier = progress.elapsed + awaited;
        } else {
            self.tree.count_call_in_steps(place);
        }
        self.stack.push_step(place, activation, flags(awaits), earlier, now);
        awaits.then(|| self.enter_task(NONE, false, now.wall));
    }

    /// A task that was refused leaves its entry to whatever next has its frame's address. But no
    /// task's first step is called straight from a coroutine.
    #[inline(always)]
    fn take_spawn(&mut self, frame: usize, awaits: bool) -> Option<Spawn> {
        (!self.unbegun.is_empty()).then_some(())?;
        let is_awaited = self.stack.innermost().is_some_and(|it| it.has(flag::AWAITS));
        self.unbegun.remove(&frame).filter(|_| awaits && !is_awaited)
    }

    /// Whether the coroutine with this frame has been made a task, and has had no step.
    pub fn is_unbegun_task(&self, frame: usize) -> bool {
        self.unbegun.contains_key(&frame)
    }

    /// Ends a step that is not the last. `awaited` is `None` for a `yield`.
    #[inline(always)]
    pub fn suspend(&mut self, activation: Activation, awaited: Option<Waiting>, now: Stamp) {
        let mark = self.meter.begin(Chore::Suspending);
        if self.suspend_plainly(activation, awaited, now).is_none() {
            self.suspend_any(activation, awaited, now);
        }
        self.meter.end(Chore::Suspending, mark);
    }

    #[inline(never)]
    fn suspend_any(&mut self, activation: Activation, awaited: Option<Waiting>, now: Stamp) {
        let awaiting = awaited.is_some();
        if self.has_chain() && !(awaiting && self.may_chain_go_on()) {
            self.end_chain();
        }
        let mut is_in_chain = self.has_chain();
        if !self.stack.is_innermost(activation) {
            let Some(depth) = self.stack.depth_of(activation) else { return };
            is_in_chain |= self.stack.calls[depth..].iter().any(|it| self.tree.is_nested(it.node));
            self.hold_regions(depth + 1, activation.frame, awaited, now);
        }
        if let Some(suspension) = self.suspend_innermost(awaited, now) {
            let stale = self.suspended.insert(activation.frame, suspension);
            stale.inspect(|stale| self.stop_accruing(stale));
            if awaiting && (is_in_chain || self.tree.is_nested(suspension.place.node)) {
                self.add_to_chain(activation.frame);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn suspend_innermost(
        &mut self,
        awaited: Option<Waiting>,
        now: Stamp,
    ) -> Option<Suspension> {
        let depth = self.stack.calls.len().checked_sub(1)?;
        let (call, extra) = (self.stack.calls[depth], self.stack.extra(depth));
        let mut suspension = Suspension::of(&call, extra, awaited.is_some(), now.wall);
        if call.has(flag::ON_A_LINE) {
            let &LineCursor { strand, slot, is_outermost, .. } = self.stack.cursors.last()?;
            suspension.line = Some(SuspendedLine { strand, slot, is_outermost });
        }
        if let Some(directly) = awaited {
            (suspension.task, suspension.progress.is_innermost) =
                self.stack.begin_awaiting(now.wall);
            if suspension.task != NONE && suspension.progress.is_innermost {
                self.send_away(directly, now.wall);
            }
            self.strands[self.tree[suspension.place.node].strand].awaiting += 1;
        }
        self.pop_known(
            (call, extra),
            now,
            if awaited.is_some() { Ending::Step } else { Ending::Yield },
        );
        Some(suspension)
    }

    pub fn is_suspended(&self, activation: Activation) -> bool {
        self.suspended.get(activation.frame).is_some_and(|s| s.progress.code == activation.code)
    }

    #[inline(always)]
    fn end_suspension(&mut self, activation: Activation, wall: u64) -> Option<Suspension> {
        if self.has_chain() {
            self.end_chain();
        }
        let mut suspension = self.suspended.remove(activation.frame)?;
        self.stop_accruing(&suspension);
        if suspension.progress.code != activation.code {
            return None;
        }
        if suspension.paused && !self.is_paused() {
            // It did outlive the pause, so the time since recording resumed is its own.
            (suspension.paused, suspension.progress.since) = (false, self.resumed_at);
        }
        suspension.book(&mut self.tree, &mut self.strands, wall);
        Some(suspension)
    }

    fn give_up(&mut self, activation: Activation, now: Stamp) -> Option<Suspension> {
        let suspension = self.end_suspension(activation, now.wall)?;
        if let Some(mut running) = self.take_task(&suspension, activation.frame) {
            let strand = running.away.map_or(self.strand, |away| away.strand);
            self.spend_away(&mut running, strand, now.wall);
            running.work.end(&mut self.books(strand), now.wall);
        }
        for mut region in self.held_regions.remove(&activation.frame).unwrap_or_default() {
            self.stop_accruing(&region);
            region.book(&mut self.tree, &mut self.strands, now.wall);
        }
        Some(suspension)
    }

    /// Gives up a suspended call for another thread to continue, with its time booked up to `now`.
    pub fn release(&mut self, activation: Activation, now: Stamp) -> Option<Progress> {
        self.give_up(activation, now).map(|suspension| suspension.handed_over())
    }

    /// A call that was resumed unannounced has ended.
    pub(crate) fn finish_suspended(&mut self, activation: Activation, now: Stamp) {
        if let Some(Suspension { place, progress, .. }) = self.give_up(activation, now) {
            self.tree.note_duration(place.node, progress.elapsed, Ending::Call);
            self.tree.rank(place.node, progress.elapsed);
        }
    }

    /// Pauses for good, and gives up the suspended calls by frame address.
    pub fn finish(&mut self, now: Stamp) -> Vec<(usize, Progress)> {
        self.settle(None, now);
        let unfinished = self.suspended.iter().map(|(at, it)| (at, it.handed_over())).collect();
        self.pause(now);
        self.suspended = Default::default();
        unfinished
    }

    /// The one whose root this is, if any.
    fn take_task(&mut self, suspension: &Suspension, frame: usize) -> Option<Box<Running>> {
        self.tasks.get(suspension.task as usize).filter(|running| running.root == frame)?;
        self.tasks.remove(suspension.task as usize)
    }

    #[cold]
    fn discard(&mut self, frame: usize) {
        if let Some(stale) = self.suspended.remove(frame) {
            self.stop_accruing(&stale);
            self.take_task(&stale, frame);
            for region in self.held_regions.remove(&frame).unwrap_or_default() {
                self.stop_accruing(&region);
            }
        }
    }

    #[inline]
    pub(crate) fn stop_accruing(&mut self, suspension: &Suspension) {
        if suspension.is_accruing() {
            self.strands[self.tree[suspension.place.node].strand].awaiting -= 1;
        }
    }
}
