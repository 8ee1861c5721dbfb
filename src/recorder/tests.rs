//! Exact arithmetic on given timestamps, and agreement with a naive reference.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::*;
use crate::clock::Stamp;
use crate::ledger::{Ledger, Limits};
use crate::profile::Measure::*;
use crate::profile::totals::Totals;
use crate::profile::tree::Weight;
use crate::profile::{Function, FunctionId, Profile, Selection, Session, Tag};

const FUNCTIONS: u32 = 6;

/// A recorder with a clock that the test moves. Functions are numbered from one.
struct Rig {
    ledger: Ledger,
    recorder: Recorder,
    now: Stamp,
}

impl Rig {
    fn new(paths: usize) -> Self {
        let limits = Limits { paths, finished_contexts: 10 };
        let ledger = Ledger::new(
            Session { measures: Some(crate::profile::MeasureSet::ALL), ..Session::default() },
            limits,
            Arc::default(),
        );
        for line in 1..=FUNCTIONS {
            assert_eq!(
                ledger.catalog.functions.intern(Function { line, ..Function::default() }),
                line
            );
        }
        let (mut recorder, now) =
            (Recorder::new(0, ledger.budget.clone(), false), Stamp::default());
        recorder.resume(now);
        Self { ledger, recorder, now }
    }

    fn pass(&mut self, wall: u64, cpu: u64) -> &mut Self {
        self.now += Stamp { wall, cpu };
        self
    }

    fn call(&mut self, function: FunctionId, frame: usize) -> &mut Self {
        self.recorder.enter(function.into(), at(function, frame), |_| self.now);
        self
    }

    fn exit(&mut self, function: FunctionId, frame: usize) -> &mut Self {
        self.recorder.exit(at(function, frame), self.now);
        self
    }

    fn step(
        &mut self,
        function: FunctionId,
        frame: usize,
        awaits: bool,
        entry: Entry,
    ) -> &mut Self {
        if !self.recorder.step(function.into(), at(function, frame), awaits, entry, self.now) {
            self.recorder.adopt(function.into(), at(function, frame), awaits, None, self.now);
        }
        self
    }

    fn suspend(&mut self, function: FunctionId, frame: usize, awaiting: bool) -> &mut Self {
        self.recorder.suspend(at(function, frame), awaiting, self.now);
        self
    }

    fn tag(&mut self, tag: Option<i128>) -> &mut Self {
        self.recorder.set_strand(0, &Marks { tag: tag.map(Tag::Int), capture: None }, self.now);
        self
    }

    fn profile(&mut self) -> Profile {
        self.ledger.assemble(self.ledger.copy(&mut self.recorder, &Wanted::All, self.now)).unwrap()
    }

    fn window(&mut self) -> Profile {
        let work = self.ledger.take(&mut self.recorder, &Wanted::All, self.now).unwrap();
        self.ledger.assemble(work).unwrap()
    }

    fn totals(&mut self, function: FunctionId) -> Totals {
        totals(&self.profile())[&function]
    }
}

fn at(function: FunctionId, frame: usize) -> Activation {
    Activation { code: function as usize, frame }
}

fn totals(profile: &Profile) -> BTreeMap<u32, Totals> {
    let rows = profile.function_rows().into_iter();
    rows.map(|row| (profile.function(row.function).line, row.totals)).collect()
}

fn edges(profile: &Profile) -> BTreeMap<(u32, u32), Totals> {
    let line = |id| profile.function(id).line;
    let rows = profile.edge_rows().into_iter();
    rows.map(|row| ((line(row.caller), line(row.function)), row.totals)).collect()
}

#[test]
fn recursion_is_not_counted_twice() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).call(1, 2).pass(100, 5).exit(1, 2).pass(1, 1).exit(1, 1);
    let t = rig.totals(1);
    assert_eq!(
        (t[Calls], t.outermost_calls, t[OnStack], t[CpuTotal], t[WallOwn]),
        (2, 1, 111, 16, 111)
    );
}

#[test]
fn an_exit_without_an_entry_does_not_end_a_call_of_the_same_code() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).exit(1, 2).pass(5, 5).exit(1, 1).pass(7, 7).exit(2, 9);
    assert_eq!(rig.totals(1)[OnStack], 15);
}

#[test]
fn a_coroutine_awaits_and_a_generator_does_not() {
    for (awaits, awaited, max_step) in [(true, 100, 7), (false, 0, 0)] {
        let mut rig = Rig::new(100);
        rig.step(1, 1, awaits, Entry::First).pass(7, 6).suspend(1, 1, awaits).pass(100, 100);
        rig.step(1, 1, awaits, Entry::Resumed).pass(3, 3).exit(1, 1);
        let t = rig.totals(1);
        assert_eq!((t[Calls], t[Resumes], t[OnStack], t[CpuTotal]), (1, 1, 10, 9));
        assert_eq!((t[Awaited], t[MaxStep], t[MaxCall]), (awaited, max_step, 10 + awaited));
    }
}

#[test]
fn a_throw_stays_on_the_path_that_was_awaiting() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First).step(2, 2, true, Entry::First);
    rig.suspend(2, 2, true).suspend(1, 1, true).pass(50, 0).call(3, 3);
    rig.step(2, 2, true, Entry::Thrown).pass(4, 4).exit(2, 2);
    rig.step(1, 1, true, Entry::Thrown).exit(1, 1).exit(3, 3);
    let edges = edges(&rig.profile());
    assert_eq!(edges.keys().collect::<Vec<_>>(), [&(1, 2)]);
    assert_eq!((edges[&(1, 2)][Awaited], edges[&(1, 2)][OnStack]), (50, 4));
}

#[test]
fn a_pause_neither_counts_time_nor_counts_a_call_again() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First).pass(2, 2).suspend(1, 1, true).call(2, 2).pass(10, 10);
    rig.recorder.pause(rig.now);
    rig.pass(1000, 1000);
    rig.recorder.resume(rig.now);
    rig.pass(5, 5).exit(2, 2).step(1, 1, true, Entry::Resumed).exit(1, 1);
    let (coroutine, open) = (rig.totals(1), rig.totals(2));
    assert_eq!((coroutine[Calls], coroutine[Awaited], open[Calls], open[OnStack]), (1, 15, 1, 10));
}

#[test]
fn a_parked_stack_waits_while_another_runs() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10);
    rig.recorder.switch_stack(7, false, rig.now);
    rig.call(2, 2).pass(100, 100).exit(2, 2);
    rig.recorder.switch_stack(0, false, rig.now);
    rig.pass(1, 1).exit(1, 1);
    assert_eq!(
        (rig.totals(1)[OnStack], rig.totals(1)[CpuTotal], rig.totals(2)[CpuTotal]),
        (111, 11, 100)
    );
    assert!(edges(&rig.profile()).is_empty());
}

#[test]
fn recursion_across_tags_is_right_in_the_whole_and_in_each_tag() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).tag(Some(5)).call(1, 2).pass(3, 3).exit(1, 2).tag(None).exit(1, 1);
    let whole = rig.profile();
    let tagged = whole.select(&Selection { tags: vec![Tag::Int(5)], ..Selection::default() });
    let (whole, tagged) = (totals(&whole)[&1], totals(&tagged.unwrap())[&1]);
    assert_eq!((whole[OnStack], whole.outermost_calls), (13, 1));
    assert_eq!((tagged[OnStack], tagged.outermost_calls), (3, 1));
}

#[test]
fn a_region_suspends_with_its_coroutine() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First);
    rig.recorder.enter_region(2, 1, None, rig.now);
    rig.pass(4, 4).suspend(1, 1, true).pass(100, 100).step(1, 1, true, Entry::Resumed).pass(1, 1);
    rig.recorder.exit_region(2, rig.now);
    let region = rig.pass(9, 9).exit(1, 1).totals(2);
    assert_eq!((region[Calls], region[CpuTotal], region[Awaited]), (1, 5, 100));
}

#[test]
fn a_line_includes_its_callees_once() {
    let mut rig = Rig::new(100);
    let line = |rig: &mut Rig, frame, number| rig.recorder.line(frame, number, rig.now);
    line(rig.call(1, 1), 1, 10);
    line(rig.pass(1, 1), 1, 11);
    line(rig.pass(2, 2).call(1, 2), 2, 10);
    line(rig.pass(4, 4), 2, 11);
    rig.pass(8, 0).exit(1, 2).pass(16, 16).exit(1, 1);
    let rows = rig.profile().line_rows();
    let figures: Vec<_> =
        rows.iter().map(|r| (r.number, r.totals[Calls], r.totals[OnStack])).collect();
    assert_eq!(figures, [(10, 2, 5), (11, 2, 30)]);
}

#[test]
fn emptied_tags_leave_no_memory_behind() {
    let mut rig = Rig::new(100);
    let mut serve = |tags: std::ops::Range<i128>| {
        for tag in tags {
            rig.tag(Some(tag)).call(1, 1).pass(1, 1).exit(1, 1).tag(None);
            let wanted = Wanted::Only(Part::Tag(Tag::Int(tag)));
            let work = rig.ledger.take(&mut rig.recorder, &wanted, rig.now).unwrap();
            assert_eq!(work[0].strand.paths[0].figures[Calls], 1);
        }
        rig.recorder.heap_bytes()
    };
    assert!(serve(0..20_000) < 32_000);
}

#[derive(Clone, Copy)]
struct KnownCall {
    function: FunctionId,
    frame: usize,
    /// Its wall time so far.
    elapsed: u64,
    step: u64,
}

/// Hands out every stretch of time as it passes, scanning the whole stack each time.
#[derive(Default)]
struct Reference {
    stack: Vec<KnownCall>,
    /// Each with the stack that it suspended from.
    suspended: Vec<(KnownCall, Vec<KnownCall>)>,
    totals: BTreeMap<u32, Totals>,
    edges: BTreeMap<(u32, u32), Totals>,
}

/// Functions 1 to 3 are plain, 4 is a generator, and the rest are coroutines.
fn awaits(function: FunctionId) -> bool {
    function > 4
}

impl Reference {
    /// Applies `change` to the function's and the edge's totals, saying if the call is outermost.
    fn update(&mut self, below: &[KnownCall], function: u32, change: impl Fn(&mut Totals, bool)) {
        let outermost = below.iter().all(|call| call.function != function);
        change(self.totals.entry(function).or_default(), outermost);
        if let Some(caller) = below.last() {
            let edge = (caller.function, function);
            let outermost = below.windows(2).all(|w| (w[0].function, w[1].function) != edge);
            change(self.edges.entry(edge).or_default(), outermost);
        }
    }

    fn push(&mut self, call: KnownCall, is_new: bool) {
        self.update(&self.stack.clone(), call.function, |totals, outermost| {
            totals[Calls] += u128::from(is_new);
            totals.outermost_calls += u128::from(is_new && outermost);
            totals[Resumes] += u128::from(!is_new);
        });
        self.stack.push(KnownCall { step: 0, ..call });
    }

    fn pass(&mut self, wall: u64, cpu: u64) {
        for call in &mut self.stack {
            (call.elapsed, call.step) = (call.elapsed + wall, call.step + wall);
        }
        let stack = self.stack.clone();
        for (depth, call) in stack.iter().enumerate() {
            self.update(&stack[..depth], call.function, |totals, outermost| {
                let own = u128::from(depth + 1 == stack.len());
                totals[OnStack] += u128::from(wall * u64::from(outermost));
                totals[CpuTotal] += u128::from(cpu * u64::from(outermost));
                totals[WallOwn] += own * u128::from(wall);
                totals[CpuOwn] += own * u128::from(cpu);
                totals[MaxCall] = totals[MaxCall].max(call.elapsed.into());
                totals[MaxStep] =
                    totals[MaxStep].max(u128::from(call.step) * u128::from(awaits(call.function)));
            });
        }
        for index in 0..self.suspended.len() {
            if awaits(self.suspended[index].0.function) {
                self.suspended[index].0.elapsed += wall;
                let (call, below) = self.suspended[index].clone();
                self.update(&below, call.function, |totals, outermost| {
                    totals[Awaited] += u128::from(wall * u64::from(outermost));
                    totals[MaxCall] = totals[MaxCall].max(call.elapsed.into());
                });
            }
        }
    }
}

#[test]
fn the_recorder_equals_a_naive_reference_on_random_events() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new([0, 5, 40, 10_000][random.usize(..4)]);
        let (mut reference, mut windows) = (Reference::default(), Vec::new());
        let mut busy_wall = 0;
        for frame in 1..400 {
            match (random.u8(..20), reference.stack.last().copied()) {
                (0..7, _) => {
                    let function = random.u32(1..=FUNCTIONS);
                    match function {
                        1..=3 => rig.call(function, frame),
                        _ => rig.step(function, frame, awaits(function), Entry::First),
                    };
                    reference.push(KnownCall { function, frame, elapsed: 0, step: 0 }, true);
                }
                (7..9, _) if !reference.suspended.is_empty() => {
                    let index = random.usize(..reference.suspended.len());
                    let (call, _) = reference.suspended.swap_remove(index);
                    rig.step(call.function, call.frame, awaits(call.function), Entry::Resumed);
                    reference.push(call, false);
                }
                (9..17, Some(call)) => {
                    reference.stack.pop();
                    if call.function > 3 && random.bool() {
                        rig.suspend(call.function, call.frame, awaits(call.function));
                        reference.suspended.push((call, reference.stack.clone()));
                    } else {
                        rig.exit(call.function, call.frame);
                    }
                }
                (17, _) => drop(rig.tag(random.bool().then(|| random.i128(0..2)))),
                (18, _) if random.bool() => windows.push(rig.window()),
                (18, _) => drop(rig.profile()),
                _ => drop(rig.exit(random.u32(1..=FUNCTIONS), 0)),
            }
            let wall = random.u64(1..100);
            let cpu = random.u64(..=wall);
            rig.pass(wall, cpu);
            reference.pass(wall, cpu);
            busy_wall += u128::from(wall) * u128::from(!reference.stack.is_empty());
        }
        windows.push(rig.profile());
        let whole = Profile::merge(windows).unwrap();
        assert_eq!(totals(&whole), reference.totals, "seed {seed}");
        assert_eq!(edges(&whole), reference.edges, "seed {seed}");
        assert_eq!(whole.call_tree().unwrap().total(Weight::Wall), busy_wall, "seed {seed}");
    }
}
