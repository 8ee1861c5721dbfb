//! Applies buffered events to the recorder, by way of brief calls and await chains where it can.

use yrs_system::clock::{PackedStamp, Stamp};

use super::{Entry, Recorder};
use crate::event::BufferedEvent;
use crate::meter::Meter;
use crate::stack::AwaitKind;
use crate::stack::BriefCalls;
use crate::tasks::Tasks;
use crate::work::Wakeups;
use crate::{Activation, EventKind};

/// A batch that takes longer, as one of new paths may, would make a tiny call look long.
const MOST_IN_BRIEF_CALL_NS: u64 = 30_000;

/// Says whether the code at an address is known to have its calls left out, though their exits are reported.
pub type HiddenCodeTest = Box<dyn Fn(usize) -> bool + Send>;

/// A recorder, and the brief calls that it has yet to be given.
pub struct BatchedRecorder {
    recorder: Recorder,
    brief: BriefCalls,
    is_hidden: HiddenCodeTest,
    pub meter: Meter,
    /// The time of the latest event that has been applied. Its CPU time is kept as a distance from its wall time,
    /// which no buffered event changes.
    wall: u64,
    wall_less_cpu: u64,
    overhead: u64,
    /// The gaps of any later events that were given the same time as that one.
    pending_ns: u64,
}

impl BatchedRecorder {
    pub fn new(recorder: Recorder, is_hidden: HiddenCodeTest, latest: Stamp) -> Self {
        let (brief, meter, wall, wall_less_cpu, overhead, pending_ns) = Default::default();
        let mut new =
            Self { recorder, brief, is_hidden, meter, wall, wall_less_cpu, overhead, pending_ns };
        new.set_latest(latest);
        new
    }

    #[inline(always)]
    pub fn latest(&self) -> Stamp {
        Stamp {
            wall: self.wall,
            cpu: self.wall.wrapping_sub(self.wall_less_cpu),
            overhead: self.overhead,
        }
    }

    #[inline(always)]
    pub fn set_latest(&mut self, Stamp { wall, cpu, overhead }: Stamp) {
        (self.wall, self.wall_less_cpu) = (wall, wall.wrapping_sub(cpu));
        (self.overhead, self.pending_ns) = (overhead, 0);
    }

    /// Moves the time on to this event.
    #[inline(always)]
    fn advance(&mut self, event: &BufferedEvent) -> Stamp {
        self.hold_time(1, event.gap());
        (self.wall, self.overhead) =
            (self.wall + std::mem::take(&mut self.pending_ns), self.meter.spent);
        self.latest()
    }

    /// Charges for a number of events that took `duration`, and that count as having come at the same time as the latest.
    #[inline(always)]
    fn hold_time(&mut self, events: usize, duration: u64) {
        self.pending_ns += duration;
        self.meter.charge_events(events);
    }

    /// The thread has been applying events from the latest one until `wall`. That time falls to the innermost call,
    /// so each function gets a share by its number of events.
    pub fn pass_batch_time(&mut self, wall: u64) {
        let (from, spent) = (self.wall + std::mem::take(&mut self.pending_ns), self.meter.spent);
        self.meter.charge_time(from, wall);
        if wall - from > MOST_IN_BRIEF_CALL_NS {
            self.brief.leave_out(PackedStamp::new(wall - from, self.meter.spent - spent));
        }
        (self.wall, self.overhead) = (wall, self.meter.spent);
    }

    pub fn is_suspended(&self, at: Activation) -> bool {
        self.recorder.is_suspended(at)
    }

    pub fn wakeups(&self) -> &Wakeups {
        &self.recorder.sums.shared.wakeups
    }

    pub fn tasks(&self) -> &Tasks {
        &self.recorder.tasks
    }

    /// Whether a change of context could end a floating region's step, or cancel an expected job.
    #[inline(always)]
    pub fn needs_context_changes(&self) -> bool {
        self.recorder.suspensions.has_had_floating_region || self.tasks().expected.is_some()
    }

    /// Whether the next events may be of a thread or a job whose start was seen.
    pub fn may_be_in_started_thread(&self) -> bool {
        let Recorder { stack, tasks, .. } = &self.recorder;
        tasks.expected.is_some() || stack.works.iter().any(|it| it.is_spawned && !it.work.is_task)
    }

    /// The recorder, up to date with all that has been applied.
    #[inline(always)]
    pub fn recorder(&mut self) -> &mut Recorder {
        if self.brief.has_any_to_move() {
            self.move_brief_calls();
        }
        &mut self.recorder
    }

    #[inline(never)]
    fn move_brief_calls(&mut self) {
        let (latest, Recorder { stack, sums, .. }) = (self.latest(), &mut self.recorder);
        self.brief.move_onto(stack, &sums.tree, latest);
    }

    #[inline(never)]
    pub fn apply(&mut self, mut events: &[BufferedEvent]) {
        loop {
            events = &events[self.apply_brief(events)..];
            if events.is_empty() {
                return;
            }
            self.recorder();
            loop {
                events = &events[self.apply_first(events)..];
                if events.is_empty() || self.begins_brief_call(events) {
                    break;
                }
            }
        }
    }

    /// A call that would be moved at the very next event goes straight onto the stack.
    #[inline(always)]
    fn begins_brief_call(&self, events: &[BufferedEvent]) -> bool {
        use EventKind::{Call, Exit};
        events.first().is_some_and(|it| it.is(Call))
            && events.get(1).is_none_or(|it| it.is(Call) || it.is(Exit))
            && self.recorder.tasks.expected.is_none()
    }

    /// Returns how many of the events it has applied, as do the other methods that take several.
    #[inline(always)]
    fn apply_brief(&mut self, events: &[BufferedEvent]) -> usize {
        let Recorder { stack, sums, tasks, .. } = &mut self.recorder;
        if tasks.expected.is_some() {
            return 0;
        }
        let before = PackedStamp::new(self.wall + self.pending_ns, self.meter.spent);
        let (applied, after) = self.brief.apply(events, stack, sums, before, self.meter.price);
        if applied > 0 {
            self.wall += std::mem::take(&mut self.pending_ns) + (after - before).wall();
            self.overhead = self.meter.charge_events(applied);
        }
        applied
    }

    /// There must be no brief calls.
    #[inline(always)]
    fn apply_first(&mut self, events: &[BufferedEvent]) -> usize {
        use EventKind::*;
        let event = &events[0];
        match event.kind() {
            Call => self.call(event),
            Exit => self.exit(event),
            StartGenerator | StartCoroutine => self.start(event),
            ResumeGenerator | ResumeCoroutine => return self.resume(events),
            Yield => self.suspend(event, None),
            AwaitTurn => return self.suspend_awaiting(events, AwaitKind::Turn),
            AwaitOther => return self.suspend_awaiting(events, AwaitKind::Other),
            ContextChange => self.recorder.change_context(None, self.latest()),
        }
        1
    }

    #[inline(always)]
    fn call(&mut self, event: &BufferedEvent) {
        let now = self.advance(event);
        self.recorder.enter(event.function().into(), event.at, now);
    }

    #[inline(always)]
    fn exit(&mut self, event: &BufferedEvent) {
        let now = self.advance(event);
        // Looking for a call that was never pushed would cost a walk down the whole stack.
        if !self.recorder.exit_innermost(event.at, now) && !(self.is_hidden)(event.at.code) {
            self.recorder.exit(event.at, self.latest());
        }
    }

    #[inline(always)]
    fn start(&mut self, event: &BufferedEvent) {
        let (now, awaits) = (self.advance(event), event.is(EventKind::StartCoroutine));
        self.recorder.step(event.function().into(), event.at, awaits, Entry::First, now);
    }

    #[inline(never)]
    fn suspend(&mut self, event: &BufferedEvent, awaited: Option<AwaitKind>) {
        let now = self.advance(event);
        self.recorder.suspend(event.at, awaited, now);
    }

    #[inline(never)]
    fn resume(&mut self, events: &[BufferedEvent]) -> usize {
        let (kind, function, at) = (events[0].kind(), events[0].function(), events[0].at);
        // A coroutine that is resumed by its awaiter resumes at the time that the awaiter did.
        match self.recorder.suspensions.has_just_resumed_awaiter(self.latest())
            && events[0].follows_at_once()
        {
            true => self.hold_time(1, events[0].gap()),
            false => _ = self.advance(&events[0]),
        }
        let (now, awaits) = (self.latest(), kind == EventKind::ResumeCoroutine);
        if awaits && let Some(chain) = self.recorder.unpark_task(function.into(), events, now) {
            self.hold_time(chain.events - 1, chain.duration);
            return chain.events;
        }
        // The call may have begun before recording did.
        if !self.recorder.step(function.into(), at, awaits, Entry::Resumed, now) {
            self.recorder.adopt(function.into(), at, awaits, None, self.latest());
        }
        1
    }

    #[inline(never)]
    fn suspend_awaiting(&mut self, events: &[BufferedEvent], awaited: AwaitKind) -> usize {
        let Some(chain) = self.recorder.chain_of_awaits(events) else {
            self.suspend(&events[0], Some(awaited));
            return 1;
        };
        self.hold_time(chain.events - 1, chain.duration);
        let now = self.advance(&events[0]);
        self.recorder.park_task(chain, awaited, now);
        chain.events
    }
}
