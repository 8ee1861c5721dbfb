//! Pairs a recorder with the clock that gives it timestamps and reports waits to it.
//!
//! Most events are only buffered. Whoever is given the recorder finds that they have been applied.

use yrs_model::LEAST_LONG_NS;
use yrs_system::clock::{Clocks, Stamp, SystemClocks, ThreadClock};
use yrs_system::cold_false;

use super::batch::{BatchedRecorder, HiddenCodeTest};
use super::{Entry, Recorder};
use crate::event::EventBuffer;
use crate::work::Wakeups;
use crate::{Activation, Callee, Event, EventKind};

/// If applying the buffer takes longer, the thread may have been off the CPU meanwhile.
const LONGEST_BATCH_NS: u64 = 200_000;

#[repr(C)] // Keeps what every event reads side by side.
pub struct Clocked<C = SystemClocks> {
    clock: ThreadClock<C>,
    buffer: EventBuffer,
    /// The `calling_frame` of the latest [`Self::try_await`], or zero if a slower path has been taken since.
    awaiter: usize,
    batched: BatchedRecorder,
}

impl<C: Clocks> Clocked<C> {
    pub fn new(clocks: C, recorder: Recorder, is_hidden: HiddenCodeTest) -> Self {
        let clock = ThreadClock::new(clocks);
        let batched = BatchedRecorder::new(recorder, is_hidden, clock.last());
        Self { clock, buffer: EventBuffer::default(), awaiter: 0, batched }
    }

    /// Does nothing, and gives `false`, if the event must be applied now, or the thread may have been off the CPU.
    #[inline(always)]
    fn try_buffer(&mut self, event: Event, wall: u64) -> bool {
        let Some(gap) = self.clock.short_gap(wall) else { return cold_false() };
        if self.ends_job(event) {
            return cold_false();
        }
        let is_done = self.buffer.push(event, gap);
        if is_done {
            self.clock.pass_short_gap(wall);
        }
        is_done
    }

    /// Another thread may be waiting for the job, and must find that it has ended even if this one now goes idle.
    #[inline(always)]
    fn ends_job(&self, event: Event) -> bool {
        event.kind == EventKind::Exit && event.at.frame == self.batched.tasks().job_root.frame
    }

    /// As [`Self::record`], if that takes no call. Otherwise does nothing, and gives `false`.
    #[inline(always)]
    pub fn try_record(&mut self, event: Event) -> bool {
        let Some(wall) = self.clock.wall_if_cheap() else { return cold_false() };
        self.try_buffer(event, wall)
    }

    /// As [`Self::try_record`], for a coroutine that resumes. If it does so as the callee of a coroutine that has
    /// just resumed, no time has passed, and the clock is not read.
    #[inline(always)]
    pub fn try_resume_coroutine(&mut self, event: Event, calling_frame: usize) -> bool {
        match self.buffer.latest() {
            Some(it) if it.is(EventKind::ResumeCoroutine) && it.at.frame == calling_frame => {
                self.buffer.push(event, 0)
            }
            _ => self.try_record(event),
        }
    }

    /// As [`Self::try_record`], for a coroutine that awaits. `calling_frame` is the frame that the interpreter goes
    /// straight back to. If that awaits in turn, no time has passed, and the clock is not read.
    #[inline(always)]
    pub fn try_await(&mut self, event: Event, calling_frame: usize) -> bool {
        let awaiter = std::mem::replace(&mut self.awaiter, calling_frame);
        match awaiter == event.at.frame && self.latest_await().is_some() {
            true => self.buffer.push(event, 0),
            false => self.try_record(event),
        }
    }

    #[inline(always)]
    pub fn record(&mut self, event: Event) {
        self.awaiter = 0;
        let wall = self.clock.wall();
        if !self.try_buffer(event, wall) {
            self.record_slowly(event, wall);
        }
    }

    #[cold]
    #[inline(never)]
    fn record_slowly(&mut self, event: Event, wall: u64) {
        let Some(gap) = self.clock.short_gap(wall) else { return self.record_after_wait(event) };
        self.apply_buffered();
        self.buffer.push(event, gap);
        self.apply_buffered();
        let until = self.clock.wall();
        if until.wrapping_sub(wall) > LONGEST_BATCH_NS {
            // The thread may have been preempted. Asking the kernel now caps the overhead at the batch's own CPU time.
            self.clock.pass_short_gap(wall);
            self.batched.meter.charge_time(wall, until);
            return self.read_clock_without_event();
        }
        self.batched.pass_batch_time(until);
        self.clock.pass_short_gap(until);
        self.clock.set_overhead(self.batched.latest().overhead);
    }

    fn read_clock_without_event(&mut self) {
        self.batched.meter.refund_event();
        self.read_clock();
    }

    fn record_after_wait(&mut self, event: Event) {
        self.apply_and_charge();
        self.read_clock();
        // The gap has been booked with the event's price in it, and applying the event charges that again.
        self.batched.meter.refund_event();
        self.buffer.push(event, 0);
        // The roots and exits of jobs cannot wait. Other events stay buffered, since they may begin an await chain.
        if self.ends_job(event) || self.batched.tasks().expected.is_some() {
            self.apply_and_charge();
        }
    }

    /// Begins a step at once. See [`Recorder::step`].
    #[inline(never)]
    pub fn step(&mut self, callee: Callee, at: Activation, awaits: bool, entry: Entry) -> bool {
        let is_prompt =
            entry == Entry::Resumed && self.clock.short_gap(self.clock.wall()).is_some();
        let (recorder, latest) = self.last();
        let has_same_time = recorder.suspensions.has_just_resumed_awaiter(latest) && is_prompt;
        let (recorder, now) = if has_same_time { self.last() } else { self.now() };
        let is_known = recorder.step(callee, at, awaits, entry, now);
        self.charge_since(now.wall);
        is_known
    }

    /// The kind of the previous event, if that is an await and is still in the buffer.
    #[inline(always)]
    pub fn latest_await(&self) -> Option<EventKind> {
        let latest = self.buffer.latest()?;
        [EventKind::AwaitOther, EventKind::AwaitTurn].into_iter().find(|&it| latest.is(it))
    }

    /// Call when the recorder is told to expect work. The root is then applied at once, so that [`Self::ends_job`]
    /// can recognize its exit.
    pub fn expect_root(&mut self) {
        self.clock.report_next_gap();
    }

    /// As [`Recorder::change_context`] with no job. Does nothing, and gives `false`, if the buffer is full.
    #[inline(always)]
    pub fn try_change_context(&mut self) -> bool {
        self.buffer.push(Event::of(EventKind::ContextChange, Activation::default()), 0)
    }

    /// As [`Self::try_change_context`], in a program that has no labels. Few recorders then need to be told.
    #[inline(always)]
    pub fn try_change_unlabelled_context(&mut self) -> bool {
        !self.batched.needs_context_changes() || self.try_change_context()
    }

    /// Buffers a call's exit, if the buffer alone shows that the call has a [`Verdict::Tiny`](crate::Verdict::Tiny),
    /// and returns the time for that. It cannot in a thread or a job, where the call's place on the stack matters.
    pub fn try_exit_tiny_call(&mut self, at: Activation) -> Option<u64> {
        if self.batched.may_be_in_started_thread() {
            return None;
        }
        let wall = self.clock.wall();
        let (events, time) = self.buffer.since_call(at)?;
        let time = time + self.clock.short_gap(wall)?;
        let time = time.saturating_sub(events * self.batched.meter.price);
        (time < LEAST_LONG_NS && self.try_buffer(Event::of(EventKind::Exit, at), wall))
            .then_some(time)
    }

    /// This does not depend on the buffered events.
    pub fn wakeups(&self) -> &Wakeups {
        self.batched.wakeups()
    }

    /// Whether the call was suspended, and not in a parked task, when the buffer was last applied.
    pub fn was_suspended(&self, at: Activation) -> bool {
        self.batched.is_suspended(at)
    }

    /// Applies the buffer for another thread, whose time is no overhead of this one's.
    pub fn apply_for_visitor(&mut self) {
        if !self.buffer.is_empty() {
            self.apply_buffered();
        }
    }

    #[inline(always)]
    fn apply_if_any(&mut self) {
        if !self.buffer.is_empty() {
            self.apply_and_charge();
        }
    }

    #[inline(never)]
    fn apply_and_charge(&mut self) {
        let began = self.clock.wall();
        self.apply_buffered();
        self.charge_since(began);
    }

    #[inline(always)]
    fn apply_buffered(&mut self) {
        self.batched.apply(self.buffer.events());
        self.clock.set_overhead(self.batched.latest().overhead);
        self.buffer.clear();
    }

    /// Counts the time since `wall` as profiler overhead, except for any before the latest event.
    #[inline(always)]
    pub fn charge_since(&mut self, wall: u64) {
        self.batched.meter.charge_time(wall.max(self.batched.latest().wall), self.clock.wall());
    }

    /// Charges for an event that is not recorded. The buffer must be empty.
    #[inline(always)]
    pub fn charge_event(&mut self) {
        self.batched.meter.charge_events(1);
    }

    /// All that has been charged up to the latest event that has been applied.
    pub fn overhead(&self) -> u64 {
        self.batched.latest().overhead
    }

    /// What each event costs from now on, in nanoseconds. Without a price, no time counts as overhead.
    pub fn set_price(&mut self, price: Option<u64>) {
        self.recorder();
        self.batched.meter.set_price(price);
    }

    /// The recorder, with the time now.
    #[inline(always)]
    pub fn now(&mut self) -> (&mut Recorder, Stamp) {
        self.apply_if_any();
        let now = self.read_clock();
        (self.batched.recorder(), now)
    }

    /// The buffer must be empty.
    #[inline(always)]
    fn read_clock(&mut self) -> Stamp {
        let batched = &mut self.batched;
        batched.recorder();
        let overhead = batched.meter.charge_events(1);
        let now = self.clock.now(overhead, |wait| {
            // The kernel's CPU clock may have capped the overhead.
            batched.meter.spent = wait.until.overhead;
            batched.recorder().book_wait(wait) || batched.tasks().expected.is_some()
        });
        batched.set_latest(now);
        now
    }

    /// The garbage collector begins or ends.
    pub fn set_collecting(&mut self, is_collecting: bool) {
        let Recorder { stack, sums, .. } = self.now().0;
        stack.collecting_at = (is_collecting && !sums.is_paused()).then_some(stack.calls.len());
        self.clock.report_next_gap();
    }

    /// The recorder, with the time of the latest event.
    #[inline(always)]
    pub fn last(&mut self) -> (&mut Recorder, Stamp) {
        self.apply_if_any();
        let latest = self.batched.latest();
        (self.batched.recorder(), latest)
    }

    #[inline(always)]
    pub fn recorder(&mut self) -> &mut Recorder {
        self.apply_if_any();
        self.batched.recorder()
    }

    pub fn heap_bytes(&mut self) -> usize {
        self.recorder().heap_bytes() + self.buffer.heap_bytes()
    }
}
