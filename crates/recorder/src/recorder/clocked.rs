//! Pairs a recorder with the clock that gives it timestamps and reports waits to it.
//!
//! Brief calls and await chains are handled here. Whoever is given the recorder finds it up to date with both.

use yrs_model::{FunctionId, NONE};
use yrs_system::clock::{
    Clocks, Meter, OverheadKind, PackedStamp, Stamp, SystemClocks, ThreadClock,
};
use yrs_system::cold_path;

use super::await_chain::AwaitChain;
use super::{Entry, Recorder};
use crate::stack::BriefCalls;
use crate::work::Waiting;
use crate::{Activation, Callee, NodeId};

/// If a coroutine suspends more than this long after its callee did, it ran code of its own in between.
const LONGEST_PASSING_NS: u64 = 2_000;

#[repr(C)] // Keeps what every event reads side by side.
pub struct Clocked<C = SystemClocks> {
    clock: ThreadClock<C>,
    recorder: Recorder,
    chain: AwaitChain,
    brief: BriefCalls,
}

impl<C: Clocks> Clocked<C> {
    pub fn new(clocks: C, recorder: Recorder) -> Self {
        let (chain, brief) = Default::default();
        Self { clock: ThreadClock::new(clocks), recorder, chain, brief }
    }

    /// A call of an ordinary function. The clock is read after the node is found, so that the cost of a new
    /// node is not charged to the callee.
    #[inline(always)]
    pub fn enter(&mut self, callee: Callee, at: Activation) {
        let (parent, sums) = (self.brief.parent_node(&self.recorder.stack), &self.recorder.sums);
        match sums.tree.guess(parent, callee, sums.partition) {
            Some(node) => self.enter_at(node, at),
            None => {
                cold_path();
                self.enter_unguessed(callee.function, callee.site, at);
            }
        }
    }

    #[inline(always)]
    fn enter_at(&mut self, node: NodeId, at: Activation) {
        let Some(wall) = self.clock.peek().filter(|_| !self.brief.is_full()) else {
            return self.enter_on_stack(node, at);
        };
        let sums = &mut self.recorder.sums;
        let overhead = sums.meter.charge_event();
        self.clock.accept(wall, overhead);
        self.brief.push(node, at, PackedStamp::new(wall, overhead));
        sums.tree.begin_call(node);
    }

    #[cold]
    #[inline(never)]
    fn enter_on_stack(&mut self, node: NodeId, at: Activation) {
        let (recorder, now) = self.now();
        recorder.enter_at(recorder.sums.tree.place_of(node), at, now);
    }

    /// Takes two ids, not a `Callee`, so that they are passed in registers.
    #[inline(never)]
    fn enter_unguessed(&mut self, function: FunctionId, site: FunctionId, at: Activation) {
        let callee = Callee { site, ..function.into() };
        let Recorder { stack, sums, tasks, .. } = &mut self.recorder;
        if tasks.expected.is_some() || self.chain.is_under_way() {
            return self.enter_slowly(callee, at);
        }
        let mark = sums.meter.begin(OverheadKind::Recalling);
        let found = sums.tree.recall(self.brief.parent_node(stack), callee, sums.partition);
        sums.meter.end(OverheadKind::Recalling, mark);
        match found {
            Some(node) => self.enter_at(node, at),
            None => self.enter_uncached(callee, at),
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_slowly(&mut self, callee: Callee, at: Activation) {
        let (recorder, now) = self.now();
        recorder.enter(callee, at, now);
    }

    #[inline(never)]
    fn enter_uncached(&mut self, callee: Callee, at: Activation) {
        let Recorder { stack, sums, .. } = &mut self.recorder;
        let (parent, partition) = (self.brief.parent_node(stack), sums.partition);
        let mark = sums.meter.begin(OverheadKind::Lookup);
        let from = (sums.tree.path_of(parent), parent);
        let found = sums.tree.look_up(from, (callee, partition), &mut sums.partitions);
        sums.meter.end(OverheadKind::Lookup, mark);
        let brief = self.brief.innermost_and_count();
        let place =
            found.unwrap_or_else(|path| stack.create(sums, path, (callee, partition), brief));
        if place.overflow == NONE {
            return self.enter_at(place.node, at);
        }
        let (recorder, now) = self.now();
        recorder.enter_at(place, at, now);
    }

    /// A return or an unwinding. Does nothing, and gives `false`, unless the call is the innermost and brief.
    #[inline(always)]
    pub fn exit_brief(&mut self, at: Activation) -> bool {
        let Some(began) = self.brief.began(at) else { return false };
        let Some(wall) = self.clock.peek() else { return false };
        let sums = &mut self.recorder.sums;
        if (PackedStamp::new(wall, 0) - began).wall() >= sums.least_long {
            return false;
        }
        let overhead = sums.meter.charge_event();
        self.clock.accept(wall, overhead);
        self.brief.pop(PackedStamp::new(wall, overhead) - began, &mut sums.tree);
        true
    }

    /// Begins a step. See [`Recorder::step`].
    #[inline(always)]
    pub fn step(&mut self, callee: Callee, at: Activation, awaits: bool, entry: Entry) -> bool {
        if entry == Entry::Resumed && self.chain.is_next_in(at) {
            self.recorder.sums.meter.charge_event();
            self.chain.go_in(&mut self.recorder, || self.clock.last());
            return true;
        }
        match entry {
            Entry::First => self.begin_first_step(callee, at, awaits),
            _ => self.begin_later_step(callee, at, awaits, entry),
        }
    }

    #[inline(never)]
    fn begin_first_step(&mut self, callee: Callee, at: Activation, awaits: bool) -> bool {
        let (recorder, now) = self.now();
        recorder.step(callee, at, awaits, Entry::First, now)
    }

    #[inline(never)]
    fn begin_later_step(
        &mut self,
        callee: Callee,
        at: Activation,
        awaits: bool,
        entry: Entry,
    ) -> bool {
        let (recorder, mut now) = self.last();
        if entry == Entry::Resumed && recorder.suspensions.has_just_resumed_awaiter(now) {
            recorder.sums.meter.charge_event();
        } else {
            now = self.read_clock();
        }
        let may_be_root = entry == Entry::Resumed && awaits;
        may_be_root && self.chain.begin_going_in((callee, at), &mut self.recorder, now)
            || self.recorder.step(callee, at, awaits, entry, now)
    }

    /// A coroutine suspends at an `await`. `waiting` is called only for the first coroutine of a chain to suspend.
    #[inline(always)]
    pub fn suspend_awaiting(&mut self, at: Activation, waiting: impl FnOnce(&Recorder) -> Waiting) {
        if self.chain.is_next_out(at, &self.recorder.stack)
            && let Some(wall) = self.clock.peek()
            && wall - self.clock.last().wall <= LONGEST_PASSING_NS
        {
            self.clock.accept(wall, self.recorder.sums.meter.charge_event());
            return self.chain.go_out(&mut self.recorder, || self.clock.last());
        }
        self.begin_awaiting(at, waiting);
    }

    #[inline(never)]
    fn begin_awaiting(&mut self, at: Activation, waiting: impl FnOnce(&Recorder) -> Waiting) {
        let now = self.now().1;
        let waiting = waiting(&self.recorder);
        match self.chain.begin_going_out(at, waiting, &mut self.recorder) {
            true => self.chain.go_out(&mut self.recorder, || now),
            false => self.suspend_alone(at, waiting, now),
        }
    }

    #[inline(never)]
    fn suspend_alone(&mut self, at: Activation, waiting: Waiting, now: Stamp) {
        self.recorder.suspend(at, Some(waiting), now);
    }

    /// The recorder, with the time now.
    #[inline(always)]
    pub fn now(&mut self) -> (&mut Recorder, Stamp) {
        self.recorder();
        let now = self.read_clock();
        (&mut self.recorder, now)
    }

    /// The recorder must be up to date.
    #[inline(always)]
    fn read_clock(&mut self) -> Stamp {
        let overhead = self.recorder.sums.meter.charge_event();
        self.clock.now(overhead, |wait| self.recorder.book_wait(wait))
    }

    /// The garbage collector begins or ends.
    pub fn set_collecting(&mut self, is_collecting: bool) {
        let Recorder { stack, sums, .. } = self.now().0;
        stack.collecting_at = (is_collecting && !sums.is_paused()).then_some(stack.calls.len());
        self.clock.report_next_gap();
    }

    #[inline(always)]
    pub fn meter(&mut self) -> &mut Meter {
        &mut self.recorder.sums.meter
    }

    /// The recorder, with the time when the clock was last read.
    #[inline(always)]
    pub fn last(&mut self) -> (&mut Recorder, Stamp) {
        let last = self.clock.last();
        (self.recorder(), last)
    }

    #[inline(always)]
    pub fn recorder(&mut self) -> &mut Recorder {
        let Recorder { stack, sums, .. } = &mut self.recorder;
        self.brief.move_onto(stack, sums, || self.clock.last());
        if self.chain.is_under_way() {
            self.chain.replay(&mut self.recorder, self.clock.last());
        }
        &mut self.recorder
    }
}
