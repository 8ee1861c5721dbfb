//! A recorder and a ledger, under clocks that the test moves.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use yrs_model::{
    Cause, Clock, Dropped, Function, FunctionId, Gaps, Measure, MeasureSet, Profile, STORED,
    Selection, Session, Tag, Tally, Totals,
};
use yrs_system::clock::{Clocks, Stamp};

use crate::ledger::{AccountOptions, Catalog, Ledger, Limits, OpenCaptures, Reading, SubscriberId};
use crate::work::Spawn;
use crate::*;

/// Functions are numbered from one.
pub const FUNCTIONS: u32 = 8;
/// A function whose exits are reported, though its calls are not.
pub const HIDDEN: u32 = 99;
/// The tests' unit of time. It is long enough that the kernel's CPU clock is read after each tick.
pub const TICK: u64 = 1_000_000;
/// The subscriber that records from the start.
pub const FIRST_SUBSCRIBER: SubscriberId = 0;

#[derive(Clone, Default)]
struct FakeClocks {
    now: Rc<Cell<Stamp>>,
    /// Time that is to pass before each of the next readings of the wall clock.
    delays: Rc<RefCell<VecDeque<Stamp>>>,
}

impl Clocks for FakeClocks {
    fn wall(&self) -> u64 {
        self.now.set(self.now.get() + self.delays.borrow_mut().pop_front().unwrap_or_default());
        self.now.get().wall
    }

    fn cpu(&self) -> Option<u64> {
        Some(self.now.get().cpu)
    }
}

/// What the test has said of the thread's waiting since the recorder last asked.
#[derive(Default)]
pub struct Reported {
    pub timed: Timed,
    pub intervals: Vec<Interval>,
    pub has_blocked: bool,
    pub run_delay: u64,
}

impl WaitSource for Arc<Mutex<Reported>> {
    fn start_again(&mut self) {
        *self.lock() = Reported::default();
    }

    fn is_watching(&self) -> bool {
        true
    }

    fn is_timing(&self) -> bool {
        true
    }

    fn has_timed(&self) -> bool {
        !self.lock().timed.parts.is_empty()
    }

    fn take_timed(&mut self) -> Timed {
        std::mem::take(&mut self.lock().timed)
    }

    fn has_blocked_otherwise(&mut self) -> bool {
        std::mem::take(&mut self.lock().has_blocked)
    }

    fn take_intervals(&mut self) -> (Vec<Interval>, Dropped) {
        (std::mem::take(&mut self.lock().intervals), Dropped::default())
    }

    fn take_run_delay(&mut self) -> Option<u64> {
        Some(std::mem::take(&mut self.lock().run_delay))
    }

    fn note_uncertain_io(&mut self, _time: u64) {}
}

pub struct Rig {
    pub reported: Arc<Mutex<Reported>>,
    pub ledger: Ledger,
    clocks: FakeClocks,
    clocked: Clocked<FakeClocks>,
    shares: Arc<OpenCaptures>,
}

impl Rig {
    pub fn new(paths: usize) -> Self {
        let (catalog, shares, clocks) = <(Arc<Catalog>, Arc<OpenCaptures>, FakeClocks)>::default();
        for line in 1..=FUNCTIONS {
            assert_eq!(catalog.functions.intern(Function { line, ..Function::default() }), line);
        }
        let session = Session { measures: Some(MeasureSet::ALL), ..Session::default() };
        let mut ledger = Ledger::new(session, catalog, shares.clone());
        ledger.set_most_paths(paths);
        let reported = Arc::<Mutex<Reported>>::default();
        let waits = Waits::new(true, Some(Box::new(reported.clone())));
        let clocked = Clocked::new(
            clocks.clone(),
            Recorder::new(0, 0, ledger.shared(), waits),
            Box::new(|code| code == HIDDEN as usize),
        );
        let mut rig = Self { reported, ledger, clocks, clocked, shares };
        rig.subscribe(FIRST_SUBSCRIBER).with(Recorder::resume);
        rig
    }

    pub fn with(&mut self, event: impl FnOnce(&mut Recorder, Stamp)) -> &mut Self {
        let (recorder, now) = self.clocked.now();
        event(recorder, now);
        self
    }

    pub fn recorder(&mut self) -> &mut Recorder {
        self.clocked.recorder()
    }

    pub fn pass(&mut self, wall: u64, cpu: u64) -> &mut Self {
        self.pass_ns(wall * TICK, cpu * TICK)
    }

    pub fn pass_ns(&mut self, wall: u64, cpu: u64) -> &mut Self {
        self.clocks.now.set(self.clocks.now.get() + Stamp::new(wall, cpu));
        self
    }

    /// A blocking call has been timed. The time itself has yet to pass.
    pub fn timed(&mut self, cause: Cause, nanoseconds: u64) -> &mut Self {
        let blame = RawBlame { cause, waiter: None, holder: None };
        let (began, mut reported) = (self.clocks.now.get().wall, self.reported.lock());
        reported.timed.parts.push((blame, Tally { time: nanoseconds, count: 1 }));
        let ended = began + nanoseconds;
        let end = WaitEnd { at: ended, has_timed_out: false };
        reported.timed.lock_end = (cause == Cause::Lock).then_some(end);
        let interval = Interval { cause, began, ended, off_cpu: nanoseconds, holder: None };
        reported.intervals.push(interval);
        drop(reported);
        self
    }

    pub fn collect(&mut self, is_collecting: bool) -> &mut Self {
        self.clocked.set_collecting(is_collecting);
        self
    }

    pub fn call(&mut self, function: FunctionId, frame: usize) -> &mut Self {
        self.record(EventKind::Call, function, frame)
    }

    pub fn exit(&mut self, function: FunctionId, frame: usize) -> &mut Self {
        self.record(EventKind::Exit, function, frame)
    }

    pub fn step(&mut self, id: FunctionId, frame: usize, awaits: bool, how: Entry) -> &mut Self {
        match how {
            Entry::First => self.record(EventKind::start(awaits), id, frame),
            Entry::Resumed => self.record(EventKind::resume(awaits), id, frame),
            Entry::Thrown if self.clocked.step(id.into(), at(id, frame), awaits, how) => self,
            Entry::Thrown => {
                self.with(|it, now| it.adopt(id.into(), at(id, frame), awaits, None, now))
            }
        }
    }

    pub fn suspend(&mut self, function: FunctionId, frame: usize, awaiting: bool) -> &mut Self {
        self.record(
            if awaiting { EventKind::AwaitOther } else { EventKind::Yield },
            function,
            frame,
        )
    }

    pub fn record(&mut self, kind: EventKind, function: FunctionId, frame: usize) -> &mut Self {
        self.clocked.record(Event { kind, function, at: at(function, frame) });
        self
    }

    /// If the next event finds the buffer full, applying that takes this long. Says whether it did.
    pub fn with_slow_batch(&mut self, wall: u64, cpu: u64, event: impl FnOnce(&mut Self)) -> bool {
        self.clocks.delays.replace([Stamp::default(), Stamp::new(wall, cpu)].into());
        event(self);
        self.clocks.delays.take().is_empty()
    }

    pub fn exit_if_tiny(&mut self, function: FunctionId, frame: usize) -> Option<u64> {
        self.clocked.try_exit_tiny_call(at(function, frame))
    }

    pub fn expect_root(&mut self, job: Spawn) -> &mut Self {
        self.recorder().tasks().expect(Some(job));
        self.clocked.expect_root();
        self
    }

    pub fn set_price(&mut self, price: u64) -> &mut Self {
        self.clocked.set_price(Some(price));
        self
    }

    pub fn line(&mut self, frame: usize, number: u32) -> &mut Self {
        self.with(|recorder, now| recorder.line(frame, number, now))
    }

    pub fn switch_stack(&mut self, id: u64) -> &mut Self {
        self.with(|recorder, now| recorder.switch_stack(id, false, now))
    }

    pub fn set_labels(&mut self, labels: &Labels) -> &mut Self {
        self.with(|recorder, now| recorder.sums.set_partition(0, labels, None, now))
    }

    pub fn tag(&mut self, tag: Option<i128>) -> &mut Self {
        self.set_labels(&Labels { tag: tag.map(Tag::Int), capture: None })
    }

    /// Opens a capture inside `outer`, and returns the labels that are now in force.
    pub fn open(&mut self, outer: &Labels, has_pending_tag: bool) -> Labels {
        let capture = Capture::inside(outer, has_pending_tag).unwrap();
        self.shares.open(capture.id);
        let labels = Labels { tag: outer.tag.clone(), capture: Some(capture) };
        self.set_labels(&labels);
        labels
    }

    pub fn close(&mut self, capture: &Capture) -> Profile {
        let mut share = Vec::new();
        capture.close();
        self.ledger.close_capture(capture, self.clocked.now(), Some(&mut share)).unwrap();
        self.ledger.complete_capture_work(capture, share, Gaps::default());
        self.shares.close(capture.id).into_profile(Clock::Wall).unwrap()
    }

    /// The subscriber begins to record, under a subscription with the same id.
    pub fn subscribe(&mut self, subscriber: SubscriberId) -> &mut Self {
        self.open_account(subscriber);
        let live = self.live();
        self.set_subscriptions(live.into_iter().chain([subscriber]).collect())
    }

    /// As `subscribe`, taking over the open calls and these `(function, frame)`s, outermost first.
    pub fn admit(&mut self, subscriber: SubscriberId, frames: &[(FunctionId, usize)]) -> &mut Self {
        self.open_account(subscriber);
        let running = |&(function, frame): &(FunctionId, usize)| RunningFrame {
            activation: at(function, frame),
            callee: Some(function.into()),
            is_resumable: false,
            awaits: false,
        };
        let frames: Vec<_> = frames.iter().map(running).collect();
        let live = self.live();
        self.with(|recorder, now| recorder.take_over(&[subscriber], &live, &frames, now))
    }

    pub fn end_takeover(&mut self) -> &mut Self {
        let live = self.live();
        self.with(|recorder, now| recorder.end_takeover(&live, false, now))
    }

    fn live(&mut self) -> Vec<SubscriptionId> {
        self.recorder().sums.current().subscriptions.iter().collect()
    }

    fn open_account(&mut self, subscriber: SubscriberId) {
        self.ledger.open(AccountOptions {
            has_budget: false,
            subscriber,
            subscription: subscriber,
            limits: Limits::default(),
            takes_own_tags: true,
            wants_causes: true,
            wants_operations: true,
            keeps_arguments: false,
            timeline: Some(TICK),
        });
    }

    pub fn end_subscription(&mut self, subscriber: SubscriberId) -> &mut Self {
        let partitions =
            self.ledger.partitions_of(subscriber, self.clocked.recorder(), &Wanted::All);
        self.ledger.flush(self.clocked.now(), &partitions).unwrap();
        self.ledger.retire(subscriber);
        let live = self.live();
        self.set_subscriptions(live.into_iter().filter(|&id| id != subscriber).collect())
    }

    fn set_subscriptions(&mut self, subscriptions: Subscriptions) -> &mut Self {
        self.with(|it, now| {
            it.sums.set_partition(0, &it.sums.current().labels.clone(), Some(subscriptions), now)
        })
    }

    pub fn read(&mut self, subscriber: SubscriberId, wanted: &Wanted, how: Reading) -> Profile {
        let work =
            self.ledger.read_recorder(subscriber, (wanted, how), self.clocked.now()).unwrap();
        self.ledger.read(subscriber, wanted, how, work).unwrap().assemble().unwrap()
    }

    pub fn profile(&mut self) -> Profile {
        self.read(FIRST_SUBSCRIBER, &Wanted::All, Reading::Copy)
    }

    /// Removes all of the first subscriber's work, as a window does.
    pub fn take(&mut self) -> Profile {
        self.read(FIRST_SUBSCRIBER, &Wanted::All, Reading::Take)
    }

    pub fn read_tag(&mut self, tag: i128, how: Reading) -> Profile {
        self.read(FIRST_SUBSCRIBER, &Wanted::Only(PartitionGroup::Tag(Tag::Int(tag))), how)
    }

    pub fn totals(&mut self, function: FunctionId) -> Totals {
        totals(&self.profile())[&function]
    }
}

pub fn select_tag(profile: &Profile, tag: i128) -> Profile {
    profile.select(&Selection { tags: vec![Tag::Int(tag)], ..Selection::default() }).unwrap()
}

pub fn at(function: FunctionId, frame: usize) -> Activation {
    Activation { code: function as usize, frame }
}

/// Converts to ticks. Clears the percentiles and the measures of tasks, which have tests of their own.
pub fn in_ticks(mut totals: Totals) -> Totals {
    (totals[Measure::Ranked], totals[Measure::AwaitedOwn], totals.percentiles) = Default::default();
    for column in STORED.iter().filter(|column| !column.measure.is_count()) {
        assert_eq!(totals[column.measure] % u128::from(TICK), 0);
        totals[column.measure] /= u128::from(TICK);
    }
    totals
}

pub fn totals(profile: &Profile) -> BTreeMap<u32, Totals> {
    let rows = profile.function_rows().into_iter();
    rows.map(|row| (profile.function(row.function).line, in_ticks(row.totals))).collect()
}

pub fn edges(profile: &Profile) -> BTreeMap<(u32, u32), Totals> {
    let line = |id| profile.function(id).line;
    let rows = profile.edge_rows().into_iter();
    rows.map(|row| ((line(row.caller), line(row.function)), in_ticks(row.totals))).collect()
}
