//! The recorder, and its handling of ordinary calls.

use yrs_model::{ContextId, NONE};
use yrs_system::clock::{Stamp, Wait};

use crate::stack::AwaitKind;
use crate::stack::{LineCursor, ParkedStacks, Stack};
use crate::sums::{Shared, Sums};
use crate::suspensions::{SuspendedLine, Suspension, Suspensions};
use crate::tasks::{OwnThread, TaskTracker, Tasks};
use crate::waits::Waits;
use crate::{Activation, Call, Callee, Ending, NodeRef, flag};

/// No part calls the recorder. Suspensions, tasks and waits use only the stack and the sums, and the
/// stack uses only the sums.
#[repr(C)] // Keeps what every event reads side by side.
pub struct Recorder {
    pub(crate) stack: Stack,
    pub sums: Sums,
    pub(crate) parked: ParkedStacks,
    pub(crate) suspensions: Suspensions,
    pub(crate) tasks: Tasks,
    pub(crate) waits: Waits,
}

/// A call that has been taken off the stack temporarily, in order to end a call below it.
pub(super) struct Lifted {
    pub activation: Activation,
    so_far: Suspension,
}

impl Recorder {
    /// Starts paused, and under no subscription. Captures will know the recorder by `id`.
    pub fn new(id: u64, context: ContextId, shared: &Shared, waits: Waits) -> Self {
        let (stack, parked, suspensions, tasks) = Default::default();
        Self { stack, sums: Sums::new(id, context, shared), parked, suspensions, tasks, waits }
    }

    #[inline(always)]
    pub fn tasks(&mut self) -> TaskTracker<'_> {
        TaskTracker { tasks: &mut self.tasks, stack: &mut self.stack, sums: &mut self.sums }
    }

    pub fn set_thread(&mut self, thread: Box<dyn OwnThread>) {
        self.tasks.thread = Some(thread);
    }

    /// The frame of the profiler's own code inside which calls are not to be recorded.
    #[inline]
    pub fn muted_by(&mut self) -> &mut Option<Activation> {
        &mut self.stack.muted_by
    }

    /// The interpreter frame at `frame` has reached a line.
    #[inline(always)]
    pub fn line(&mut self, frame: usize, number: u32, now: Stamp) {
        self.stack.line(&mut self.sums, frame, number, now);
    }

    /// Books the gap before this event. Returns whether the next gap must be reported too, however short.
    #[inline(never)]
    pub(super) fn book_wait(&mut self, wait: Wait) -> bool {
        if self.sums.is_paused() {
            return false;
        }
        let parts = self.waits.book(wait, &mut self.stack, &mut self.sums);
        self.tasks().spend_gap(wait, parts);
        self.stack.collecting_at.is_some()
    }

    /// Where a call from the top of the stack is booked, in the current partition.
    #[inline(always)]
    pub(super) fn locate(&mut self, callee: Callee) -> NodeRef {
        let partition = self.sums.partition;
        self.stack.locate(&mut self.sums, callee, partition)
    }

    /// A call of an ordinary function, which goes straight onto the stack.
    #[inline(always)]
    pub fn enter(&mut self, callee: Callee, at: Activation, now: Stamp) {
        if let Some(spawn) = self.tasks.expected.take() {
            return self.tasks().begin_spawned(spawn, callee, at, 0, now);
        }
        let place = self.locate(callee);
        self.sums.tree.count_call(place);
        if place.overflow == NONE {
            return self.stack.push(place, at, now);
        }
        self.sums.tree.count_as_ranked(place.node);
        self.stack.push_step(place, at, 0, 0, now);
    }

    /// A return or an unwinding. Does nothing, and gives `false`, unless the call is the innermost.
    #[inline(always)]
    pub fn exit_innermost(&mut self, activation: Activation, now: Stamp) -> bool {
        let innermost = self.stack.is_innermost(activation);
        if innermost && !self.pop_short(now) {
            self.pop_any(now, Ending::Call);
        }
        innermost
    }

    /// A return or an unwinding of any call, known or not.
    pub fn exit(&mut self, activation: Activation, now: Stamp) {
        let Some(depth) = self.stack.depth_of(activation) else {
            // The call was resumed without an event.
            if let Some(Suspension { mut place, progress, flags, .. }) =
                self.give_up(activation, now)
            {
                // A generator works for its consumer, and its partition may be another request's by now.
                let (callee, began_in) = self.sums.tree.key_of(place);
                if flags & flag::AWAITS == 0 && began_in != self.sums.partition {
                    place = self.locate(callee);
                }
                self.sums.tree.end_unseen_call(place.node, progress.elapsed);
            }
            return;
        };
        // The exits of any calls above `depth` were missed. Regions outlive the call, and move to its caller.
        let regions = self.lift(depth, now, |at, call| at > depth && call.has(flag::REGION));
        for mut region in regions {
            region.activation.frame = self.stack.innermost().map_or(0, |it| it.activation.frame);
            self.put_back(&region, now);
        }
    }

    /// Takes any call off the top of the stack, off the fast path.
    #[inline(never)]
    pub(super) fn pop(&mut self, now: Stamp, ending: Ending) {
        if ending != Ending::Call || !self.pop_short(now) {
            self.pop_any(now, ending);
        }
    }

    /// Ends the innermost call. Does nothing, and gives `false`, unless it was ordinary, short and on the CPU.
    #[inline(always)]
    fn pop_short(&mut self, now: Stamp) -> bool {
        let Some(call) = self.stack.calls.last().filter(|it| !it.has(!flag::INDEXED)) else {
            return false;
        };
        let elapsed = self.stack.local(now) - call.since;
        if elapsed.wall | elapsed.overhead >= self.sums.least_long || elapsed.cpu != elapsed.wall {
            return false;
        }
        let times = [elapsed, elapsed - call.in_callees].map(Stamp::packed);
        self.sums.tree.end_short_call(call.place.node, times);
        self.stack.pop(elapsed);
        true
    }

    /// Takes any call off the top of the stack, which must not be empty.
    #[inline(always)]
    pub(super) fn pop_any(&mut self, now: Stamp, ending: Ending) {
        let (depth, local) = (self.stack.calls.len() - 1, self.stack.local(now));
        let call = &self.stack.calls[depth];
        let elapsed = self.sums.tree.book(call, local, ending);
        self.sums.tree.pass(call.place.node, true);
        let length = match ending {
            Ending::Call | Ending::Yield => now.wall - call.began(),
            _ => now.wall - call.step_began,
        };
        if ending == Ending::Call && call.has(flag::RESUMABLE) {
            self.suspensions.last_ended_frame = call.activation.frame;
        }
        let (has_split, is_on_a_line) = (call.has(flag::HAS_SPLIT), call.has(flag::ON_A_LINE));
        if ending == Ending::Call && call.has(flag::OPERATION) {
            self.tasks().end_operations_of(depth, now.wall);
        }
        if length >= self.sums.least_long {
            self.tasks().note_long(depth, ending, now.wall);
        }
        if self.stack.works.last().is_some_and(|it| it.depth == Some(depth)) {
            self.tasks().leave_work(depth, ending, now);
        }
        if has_split {
            self.stack.book_split(depth, &mut self.sums.tree);
        }
        if is_on_a_line {
            self.stack.leave_line(&mut self.sums, local);
        }
        self.stack.pop(elapsed);
    }

    /// Empties the stack from `depth` up. The calls for which `goes_on(depth, call)` holds are returned,
    /// outermost first. The others end.
    pub(super) fn lift(
        &mut self,
        depth: usize,
        now: Stamp,
        goes_on: impl Fn(usize, &Call) -> bool,
    ) -> Vec<Lifted> {
        let mut lifted = Vec::new();
        for at in (depth..self.stack.calls.len()).rev() {
            let call = self.stack.calls[at];
            if goes_on(at, &call) {
                let so_far = Suspension::of(&call, false, now.wall);
                lifted.push(Lifted { activation: call.activation, so_far });
                self.pop(now, Ending::Step);
            } else {
                self.pop(now, Ending::Call);
            }
        }
        lifted.reverse();
        lifted
    }

    /// Pushes a lifted call on whatever is now innermost, without counting it again.
    pub(super) fn put_back(&mut self, lifted: &Lifted, now: Stamp) {
        let Suspension { place, flags, progress, .. } = lifted.so_far;
        let (callee, partition) = self.sums.tree.key_of(place);
        let place = self.stack.locate(&mut self.sums, callee, partition);
        self.stack.push_step(place, lifted.activation, flags, progress.elapsed, now);
    }

    /// Ends a step of the innermost call. `awaited` is `None` for a `yield`.
    #[inline(always)]
    pub(super) fn suspend_innermost(
        &mut self,
        awaited: Option<AwaitKind>,
        now: Stamp,
    ) -> Option<Suspension> {
        let call = self.stack.innermost()?;
        let mut suspension = Suspension::of(call, awaited.is_some(), now.wall);
        if call.has(flag::ON_A_LINE) {
            let &LineCursor { partition, slot, is_outermost, .. } = self.stack.cursors.last()?;
            suspension.line = Some(SuspendedLine { partition, slot, is_outermost });
        }
        if let Some(what) = awaited {
            (suspension.task, suspension.progress.is_innermost) =
                self.stack.begin_awaiting(now.wall);
            if suspension.task != NONE && suspension.progress.is_innermost {
                self.tasks().begin_wait(what, now.wall);
            }
        }
        suspension.count(&mut self.sums);
        let ending = if awaited.is_some() { Ending::Step } else { Ending::Yield };
        self.pop_any(now, ending);
        Some(suspension)
    }

    /// Ends a suspended call in this recorder, along with its task and its regions.
    pub(super) fn give_up(&mut self, at: Activation, now: Stamp) -> Option<Suspension> {
        let suspension = self.suspensions.take(at, &mut self.sums, now.wall)?;
        self.tasks().drop_operations_of(at, now.wall);
        self.tasks().end_suspended(suspension.task, at.frame, now.wall);
        self.suspensions.take_regions(at.frame, &mut self.sums, now.wall);
        Some(suspension)
    }
}
