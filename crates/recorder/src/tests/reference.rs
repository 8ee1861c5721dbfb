//! The recorder against a model that hands out every stretch of time as it passes, to every reader,
//! scanning every stack each time.

use std::collections::BTreeMap;
use std::sync::Arc;

use yrs_model::Measure::*;
use yrs_model::{Cause, Clock, FunctionId, Profile, Selection, Tag, Totals, Weight};

use super::rig::{FIRST_SUBSCRIBER, Rig, TICK, edges, select_tag, totals};
use crate::ledger::{Reading, SubscriberId};
use crate::{Capture, Entry, Labels, Wanted};

const PLAIN: std::ops::RangeInclusive<u32> = 1..=3;
const GENERATOR: u32 = 4;
const COROUTINES: std::ops::RangeInclusive<u32> = 5..=6;
const REGIONS: std::ops::RangeInclusive<u32> = 7..=8;
const GREENLETS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Who {
    Subscriber(SubscriberId),
    Capture(u64),
}

#[derive(Clone)]
struct KnownCall {
    function: FunctionId,
    frame: usize,
    awaits: bool,
    /// The call's wall time so far, and the wall time of this step.
    elapsed: u64,
    step: u64,
    readers: Vec<Who>,
}

impl KnownCall {
    fn is_read_by(&self, who: &Who) -> bool {
        self.readers.contains(who)
    }

    fn is_region(&self) -> bool {
        REGIONS.contains(&self.function)
    }
}

/// A generator or coroutine, then the regions that were open in it.
#[derive(Clone)]
struct Suspended {
    calls: Vec<KnownCall>,
    below: Vec<KnownCall>,
    /// From this depth on, the calls below it have suspended along with it.
    along_from: usize,
}

#[derive(Clone, Default)]
struct Greenlet {
    stack: Vec<KnownCall>,
    labels: Labels,
}

#[derive(Default)]
struct Expected {
    totals: BTreeMap<u32, Totals>,
    edges: BTreeMap<(u32, u32), Totals>,
    own_wall: u128,
    /// What the reader has taken out so far.
    windows: Vec<Profile>,
}

#[derive(Default)]
struct Reference {
    greenlets: [Greenlet; GREENLETS],
    running: usize,
    suspended: Vec<Suspended>,
    /// The subscribers and captures that are recording.
    readers: BTreeMap<Who, Expected>,
    finished_calls: Vec<(FunctionId, u64)>,
}

impl Reference {
    fn stack(&mut self) -> &mut Vec<KnownCall> {
        &mut self.greenlets[self.running].stack
    }

    fn subscribers(&self) -> Vec<Who> {
        self.readers.keys().copied().filter(|who| matches!(who, Who::Subscriber(_))).collect()
    }

    fn readers_now(&self) -> Vec<Who> {
        let captures = self.greenlets[self.running].labels.captures().map(|it| Who::Capture(it.id));
        captures.chain(self.subscribers()).collect()
    }

    /// Applies `change` to the function's and the edge's totals for each of the call's readers,
    /// saying if the call is the outermost that this reader has from that depth on.
    fn update(
        &mut self,
        (below, from): (&[KnownCall], usize),
        call: &KnownCall,
        change: impl Fn(&mut Totals, bool),
    ) {
        for (who, expected) in self.readers.iter_mut().filter(|it| call.is_read_by(it.0)) {
            let is_like = |it: &KnownCall| it.function == call.function && it.is_read_by(who);
            let is_nested = below[from..].iter().any(is_like);
            change(expected.totals.entry(call.function).or_default(), !is_nested);
            if let Some(caller) = below.last() {
                let mut pairs = below[from.saturating_sub(1)..].windows(2);
                let is_nested = pairs.any(|w| w[0].function == caller.function && is_like(&w[1]));
                let edge = (caller.function, call.function);
                change(expected.edges.entry(edge).or_default(), !is_nested);
            }
        }
    }

    fn push(&mut self, call: KnownCall, is_new: bool) {
        let below = self.stack().clone();
        self.update((&below, 0), &call, |totals, outermost| {
            totals[Calls] += u128::from(is_new);
            totals.outermost_calls += u128::from(is_new && outermost);
            totals[Resumes] += u128::from(!is_new);
        });
        self.stack().push(KnownCall { step: 0, ..call });
    }

    fn begin(&mut self, function: FunctionId, frame: usize, awaits: bool) {
        let readers = self.readers_now();
        self.push(KnownCall { function, frame, awaits, elapsed: 0, step: 0, readers }, true);
    }

    /// A generator works for its consumer. Anything else keeps its captures, and gains new subscribers.
    fn resume(&mut self, mut call: KnownCall) {
        match call.function {
            GENERATOR => call.readers = self.readers_now(),
            _ => call.readers.extend(self.subscribers()),
        }
        self.push(call, false);
    }

    /// Ends the call at `depth`. The calls above it go on, in a new step.
    fn finish(&mut self, depth: usize) {
        let call = self.stack().remove(depth);
        for above in &mut self.stack()[depth..] {
            above.step = 0;
        }
        self.finished_calls.push((call.function, call.elapsed * TICK));
    }

    /// The running greenlet spends `timed` of the time in a blocking call.
    fn pass(&mut self, wall: u64, cpu: u64, timed: (Cause, u64)) {
        for index in 0..GREENLETS {
            let (cause, waited) = if index == self.running { timed } else { (Cause::Parked, wall) };
            let cpu = if index == self.running { cpu } else { 0 };
            for call in &mut self.greenlets[index].stack {
                (call.elapsed, call.step) = (call.elapsed + wall, call.step + wall);
            }
            let stack = self.greenlets[index].stack.clone();
            for (depth, call) in stack.iter().enumerate() {
                let own = u128::from(depth + 1 == stack.len());
                self.update((&stack[..depth], 0), call, |totals, outermost| {
                    totals[OnStack] += u128::from(wall * u64::from(outermost));
                    totals[CpuTotal] += u128::from(cpu * u64::from(outermost));
                    totals[WallOwn] += own * u128::from(wall);
                    totals[CpuOwn] += own * u128::from(cpu);
                    totals[cause.total()] += u128::from(waited * u64::from(outermost));
                    totals[cause.own()] += own * u128::from(waited);
                    totals[MaxCall] = totals[MaxCall].max(call.elapsed.into());
                    totals[MaxStep] =
                        totals[MaxStep].max((call.step * u64::from(call.awaits)).into());
                });
                for (_, expected) in self.readers.iter_mut().filter(|it| call.is_read_by(it.0)) {
                    expected.own_wall += own * u128::from(wall * TICK);
                }
            }
        }
        for index in 0..self.suspended.len() {
            if !self.suspended[index].calls[0].awaits {
                continue;
            }
            for call in &mut self.suspended[index].calls {
                call.elapsed += wall;
            }
            let Suspended { calls, mut below, along_from } = self.suspended[index].clone();
            for call in calls {
                self.update((&below, along_from), &call, |totals, outermost| {
                    totals[Awaited] += u128::from(wall * u64::from(outermost));
                    totals[MaxCall] = totals[MaxCall].max(call.elapsed.into());
                });
                below.push(call);
            }
        }
    }
}

/// Own time is checked as it is stored, without the floor that a row's total has.
fn assert_totals_cover_their_parts(profile: &Profile, seed: u64) {
    for row in profile.function_rows().into_iter().chain(profile.edge_rows()) {
        let (totals, shown) = (row.totals, |measure| row.totals.get(measure, Clock::Wall));
        assert!(totals[WallOwn] <= totals[OnStack], "seed {seed}: {row:?}");
        assert!(totals[CpuOwn] <= totals[CpuTotal], "seed {seed}: {row:?}");
        assert!(shown(MaxCall) <= shown(WallTotal), "seed {seed}: {row:?}");
    }
}

/// Gives the same random events to the recorder and to the reference.
struct Scenario {
    random: fastrand::Rng,
    rig: Rig,
    model: Reference,
    captures: Vec<Arc<Capture>>,
    /// Whether the captures are requests, which are many and short, so that their partitions are recycled.
    has_requests: bool,
    seed: u64,
}

impl Scenario {
    fn call(&mut self, frame: usize) {
        let function = self.random.u32(1..=*COROUTINES.end());
        match PLAIN.contains(&function) {
            true => self.rig.call(function, frame),
            false => self.rig.step(function, frame, function != GENERATOR, Entry::First),
        };
        self.model.begin(function, frame, COROUTINES.contains(&function));
    }

    fn resume(&mut self) {
        let index = self.random.usize(..self.model.suspended.len());
        let Suspended { calls, .. } = self.model.suspended.swap_remove(index);
        self.rig.step(calls[0].function, calls[0].frame, calls[0].awaits, Entry::Resumed);
        for call in calls {
            self.model.resume(call);
        }
    }

    /// The innermost function returns or suspends.
    fn leave(&mut self) {
        let Some(depth) = self.model.stack().iter().rposition(|it| !it.is_region()) else { return };
        let KnownCall { function, frame, awaits, .. } = self.model.stack()[depth];
        if PLAIN.contains(&function) || self.random.bool() {
            self.rig.exit(function, frame);
            return self.model.finish(depth);
        }
        let first = self.model.suspended.len();
        let (mut depth, mut call) = (depth, self.model.stack()[depth].clone());
        loop {
            self.rig.suspend(call.function, call.frame, call.awaits);
            let (calls, below) = (self.model.stack().split_off(depth), self.model.stack().clone());
            let outer = below.iter().rposition(|it| !it.is_region());
            let outer = outer.filter(|&at| awaits && below[at].awaits && self.random.bool());
            let outer = outer.map(|at| (at, below[at].clone()));
            self.model.suspended.push(Suspended { calls, below, along_from: 0 });
            let Some(outer) = outer else { break };
            (depth, call) = outer;
        }
        for suspended in &mut self.model.suspended[first..] {
            suspended.along_from = depth;
        }
        // An extra call shows the recorder that the rest of the stack has not suspended too.
        self.rig.call(1, usize::MAX).pass(1, 1).exit(1, usize::MAX);
        self.model.begin(1, usize::MAX, false);
        self.model.pass(1, 1, (Cause::Gil, 0));
        let depth = self.model.stack().len() - 1;
        self.model.finish(depth);
    }

    fn region(&mut self) {
        let (region, stack) = (self.random.u32(REGIONS), self.model.stack());
        if self.random.bool() {
            let (frame, awaits) = stack.last().map_or((0, false), |it| (it.frame, it.awaits));
            self.rig.with(|recorder, now| recorder.enter_region(region, frame, None, now));
            return self.model.begin(region, frame, awaits);
        }
        self.rig.with(|recorder, now| recorder.exit_region(region, now));
        if let Some(depth) = stack.iter().rposition(|it| it.function == region) {
            self.model.finish(depth);
        }
    }

    fn set_labels(&mut self, change: impl FnOnce(&mut Labels)) {
        let labels = &mut self.model.greenlets[self.model.running].labels;
        change(labels);
        labels.capture = labels.open_capture().cloned();
        self.rig.set_labels(labels);
    }

    fn switch_greenlet(&mut self) {
        // As in a program, a greenlet that is inside a capture's calls is inside the capture.
        let (now, next) = (self.model.readers_now(), self.random.usize(..GREENLETS));
        let is_outside = |who: &Who| self.model.readers.contains_key(who) && !now.contains(who);
        let stack = &self.model.greenlets[self.model.running].stack;
        if next != self.model.running && !stack.iter().flat_map(|it| &it.readers).any(is_outside) {
            self.rig.switch_stack(next as u64);
            self.model.running = next;
            self.set_labels(|_| {});
        }
    }

    fn open_capture(&mut self) {
        let labels = &mut self.model.greenlets[self.model.running].labels;
        *labels = self.rig.open(labels, self.has_requests);
        let capture = labels.capture.clone().unwrap();
        self.model.readers.insert(Who::Capture(capture.id), Expected::default());
        self.captures.push(capture);
    }

    fn close_capture(&mut self) {
        let capture = self.captures.swap_remove(self.random.usize(..self.captures.len()));
        capture.set_pending_tag(Tag::Int(self.random.i128(0..2)));
        let profile = self.rig.close(&capture);
        self.check(Who::Capture(capture.id), profile);
        self.set_labels(|_| {});
    }

    fn some_subscriber(&mut self) -> SubscriberId {
        let subscribers = self.model.subscribers();
        let who = subscribers[self.random.usize(..subscribers.len())];
        let Who::Subscriber(subscriber) = who else { unreachable!() };
        subscriber
    }

    fn begin_or_end_subscription(&mut self, new_subscriber: SubscriberId) {
        let subscriber = self.some_subscriber();
        if subscriber != FIRST_SUBSCRIBER {
            return self.end_subscription(subscriber);
        }
        self.model.readers.insert(Who::Subscriber(new_subscriber), Expected::default());
        if self.random.bool() {
            self.rig.admit(new_subscriber, &[]);
            for call in self.model.greenlets.iter_mut().flat_map(|it| &mut it.stack) {
                call.readers.push(Who::Subscriber(new_subscriber));
            }
        } else {
            self.rig.subscribe(new_subscriber);
        }
    }

    fn end_subscription(&mut self, subscriber: SubscriberId) {
        let profile =
            self.rig.end_subscription(subscriber).read(subscriber, &Wanted::All, Reading::Copy);
        self.check(Who::Subscriber(subscriber), profile);
        if self.random.bool() {
            self.rig.end_takeover();
        }
    }

    fn read(&mut self) {
        let (subscriber, takes) = (self.some_subscriber(), self.random.bool());
        let how = if takes { Reading::Take } else { Reading::Copy };
        let window = self.rig.read(subscriber, &Wanted::All, how);
        if takes {
            self.model.readers.get_mut(&Who::Subscriber(subscriber)).unwrap().windows.push(window);
        }
    }

    fn check(&mut self, who: Who, last: Profile) {
        let (expected, seed) = (self.model.readers.remove(&who).unwrap(), self.seed);
        let whole = Profile::merge(expected.windows.into_iter().chain([last])).unwrap();
        assert_eq!(totals(&whole), expected.totals, "seed {seed}, {who:?}");
        assert_eq!(edges(&whole), expected.edges, "seed {seed}, {who:?}");
        assert_totals_cover_their_parts(&whole.select(&Selection::default()).unwrap(), seed);
        for tag in [0, 1] {
            assert_totals_cover_their_parts(&select_tag(&whole, tag), seed);
        }
        for (_, partition) in &whole.partitions {
            for cause in Cause::HELD {
                let rows = partition.contention.iter().filter(|(blame, _)| blame.cause == cause);
                let time: u64 = rows.map(|(_, tally)| tally.time).sum();
                assert_eq!(time, partition.values[cause.total()], "seed {seed}, {who:?}");
            }
        }
        let tree = whole.call_tree().unwrap();
        assert_eq!(tree.total(Weight::Wall), expected.own_wall, "seed {seed}, {who:?}");
    }

    fn run(mut self) {
        self.model.readers.insert(Who::Subscriber(FIRST_SUBSCRIBER), Expected::default());
        for number in 1..300 {
            match self.random.u8(..if self.has_requests { 52 } else { 40 }) {
                40.. if self.captures.is_empty() => self.open_capture(),
                40..44 => self.leave(),
                44.. => {
                    self.set_labels(|labels| *labels = Labels::default());
                    self.close_capture();
                }
                0..11 => self.call(number),
                11..14 if !self.model.suspended.is_empty() => self.resume(),
                11..27 => self.leave(),
                27..30 => self.region(),
                30..32 => self.switch_greenlet(),
                32 => {
                    let tag = self.random.bool().then(|| Tag::Int(self.random.i128(0..2)));
                    self.set_labels(|labels| labels.tag = tag);
                }
                33 => self.open_capture(),
                34 if !self.captures.is_empty() => self.close_capture(),
                // The program leaves a capture that one of its tasks is still in.
                35 => self.set_labels(|labels| {
                    let outer = labels.captures().nth(1).cloned();
                    labels.capture = outer
                }),
                36 => self.begin_or_end_subscription(number as SubscriberId),
                37 => self.read(),
                _ => _ = self.rig.exit(self.random.u32(PLAIN), usize::MAX),
            }
            let wall = self.random.u64(1..100);
            let cpu = self.random.u64(..=wall);
            let cause = [Cause::Gil, Cause::Lock, Cause::Sleep][self.random.usize(..3)];
            let waited = self.random.u64(..=wall - cpu) * u64::from(self.random.bool());
            self.rig.timed(cause, waited * TICK).pass(wall, cpu);
            self.model.pass(wall, cpu, (cause, waited));
        }
        while !self.captures.is_empty() {
            self.close_capture();
        }
        while !self.model.readers.is_empty() {
            let subscriber = self.some_subscriber();
            self.end_subscription(subscriber);
        }
        let finished_calls = &self.rig.recorder().sums.tree.finished_calls;
        assert_eq!(*finished_calls, self.model.finished_calls, "seed {}", self.seed);
    }
}

#[test]
fn the_recorder_equals_a_naive_reference_on_random_events() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::new([0, 5, 40, 10_000][random.usize(..4)]);
        let (model, captures, has_requests) = (Reference::default(), Vec::new(), seed % 3 == 0);
        Scenario { random, rig, model, captures, has_requests, seed }.run();
    }
}
