//! Seeded random profiles, and summaries that do not depend on the order of any table.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::operations::{OperationKey, OperationSums, TemplateLine};
use crate::*;

/// Names and ids come from small pools, so that any two profiles have much in common.
pub fn random_profile(seed: u64) -> Profile {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut merger = Merger::default();
    let id = SessionId(random.u128(..3));
    let measures = Some(MeasureSet::ALL);
    let session = merger.session(Session { id, pid: id.0 as u32, measures, ..Session::default() });
    let names: [&[u8]; 5] = [b"a", b"b;\n", b"<c>", "日本".as_bytes(), b"\xed\xb3\xbf"];
    let function = |random: &mut fastrand::Rng| Function {
        file: "app.py".into(),
        line: random.u32(1..3),
        qualname: Text::new(names[random.usize(..5)]),
        module: ["app", "__main__"][random.usize(..2)].into(),
        instance: (random.u8(..5) == 0).then(|| "Part#1".into()),
        ..Function::default()
    };
    let functions: Vec<_> = (0..6).map(|_| merger.function(function(&mut random))).collect();
    for _ in 0..random.usize(1..4) {
        let id = [-1, 0, u64::MAX.into()][random.usize(..3)];
        let thread_name = Text::new(names[random.usize(..5)]);
        let context =
            Context { session, id, revision: random.u32(..2), thread_name, ..Context::default() };
        let tags = [None, Some(Tag::Int(-1)), Some(Tag::Text("GET /".into()))];
        let context = Some(merger.context(context));
        let key = PartitionKey { session, context, tag: tags[random.usize(..3)].clone() };
        merger.partition(key, random_partition(&mut random, &functions)).unwrap();
    }
    let sources = [(("app.py".into(), 1), Text::new(names[random.usize(..5)]))].into();
    let (clock, gaps) = ([Clock::Cpu, Clock::Wall][random.usize(..2)], random_gaps(&mut random));
    Profile { clock, sources, gaps, ..merger.finish() }
}

fn random_gaps(random: &mut fastrand::Rng) -> Gaps {
    let mut gaps = Gaps::default();
    for _ in 0..random.usize(..3) {
        let instance = ProcessInstance { pid: random.u32(..2), since_ns: 1 };
        let first = random.u32(..6);
        let (last, launch) = (first + random.u32(..2), u64::from(instance.pid));
        gaps.add_windows(Windows { instance, first, last, launch });
        gaps.known.insert(Gap { text: "lost".into(), awaits: random.bool().then_some(instance) });
    }
    gaps
}

fn random_values(random: &mut fastrand::Rng, rows: Kinds) -> Values {
    let value = |measure| (measure, random.u64(..1 << 40) * u64::from(random.bool()));
    Values::of(Measure::kept_for(rows).map(value))
}

fn random_partition(random: &mut fastrand::Rng, functions: &[FunctionId]) -> Partition {
    let record = |random: &mut fastrand::Rng, link| {
        let elsewhere = Level::InOtherPartition(Relation::new(random.bool(), random.bool()));
        let level = [Level::Outermost, Level::Recursive, elsewhere][random.usize(..3)];
        Record {
            link,
            logical: NONE,
            function: functions[random.usize(..functions.len())],
            nesting: Nesting::default().map(|_| level),
            values: random_values(random, Kinds::PATHS).into(),
        }
    };
    let path = |index: u32| {
        let parent = random.u32(..=index).wrapping_sub(1);
        Record { logical: random.u32(..4).wrapping_sub(1), ..record(random, parent) }
    };
    let paths = (0..12).map(path).collect();
    let values = random_values(random, Kinds::LINES);
    let line = Line { function: functions[0], number: 1, values };
    let mut values = random_values(random, Kinds::THREADS);
    values[Measure::OnStack] += 1;
    let [durations, block_durations] = [(); 2].map(|()| {
        let mut histogram = Histogram::default();
        for _ in 0..3 {
            histogram.note(random.u64(..40));
        }
        histogram
    });
    let mut slowest = Slowest::default();
    let profile = Arc::from([random.u8(..2)]);
    slowest.add([Slow { among: random.u32(1..3), elapsed: random.u64(..4), began_ns: 0, profile }]);
    let logical = |index: u32| {
        let parent = random.u32(..=index).wrapping_sub(1);
        let function = functions[random.usize(..2)];
        let latency = Latency([(); 3].map(|()| random.u64(..9)));
        LogicalPath { key: LogicalPathKey { parent, function, is_spawned: random.bool() }, latency }
    };
    let logical_paths = (0..5).map(logical).collect();
    let mut stalls = Stalls::default();
    stalls.note(random.u64(..99));
    let whats = [
        TimelineKind::Call(functions[2]),
        TimelineKind::Await,
        TimelineKind::Wait(Cause::Io, random.bool()),
    ];
    let arrows = [None, Some(Arrow::Spawn(-1, 5)), Some(Arrow::Release(7))];
    let (what, arrow) = (whats[random.usize(..3)], arrows[random.usize(..3)]);
    let events = vec![TimelineEvent {
        length: random.u64(..3),
        began: 9,
        lane: random.u32(..2),
        what,
        arrow,
    }];
    let template = random.bool().then(|| TemplateLine { name: "a.html".into(), line: 2 });
    let (logical, caller) =
        (random.u32(..6).wrapping_sub(1), [NONE, functions[0]][random.usize(..2)]);
    let operation = OperationKey { operation: functions[2], logical, caller, line: 1, template };
    let sums =
        OperationSums { calls: 1, time: random.u64(..9), longest: 8, durations: durations.clone() };
    Partition {
        operations: [(operation, sums)].into(),
        timeline: Timeline { events, dropped: Dropped { count: random.u64(..2), longest: 1 } },
        logical_paths,
        stalls: [((random.u32(..5), functions[1]), stalls)].into(),
        durations: [(functions[0], durations)].into(),
        block_durations,
        slowest,
        values,
        origins: vec![random.u64(..9)],
        lacks_paths: false,
        paths,
        edges: vec![record(random, NONE), record(random, functions[1])],
        lines: vec![line],
        contention: random_contention(random),
        breakdown: random_breakdown(random),
    }
}

fn random_breakdown(random: &mut fastrand::Rng) -> Breakdown {
    let mut breakdown = Breakdown::default();
    for _ in 0..4 {
        let stack_trace = stack_trace(&[random.u32(1..3)]);
        let part = Part {
            scope: Scope::ALL[random.usize(..3)],
            logical: random.u32(..=5).wrapping_sub(1),
            line: random.u32(..2),
            kind: TimeKind::ALL[random.usize(..10)],
            is_awaiting: random.bool(),
            is_in_inner_tag: random.bool(),
            holder: random
                .bool()
                .then(|| Participant { stack_trace, ..Participant::default() }.into()),
        };
        breakdown.add(part, random.u64(1..90_000_000));
    }
    breakdown
}

/// A stack of nameless functions with these first lines, stopped at the innermost's first line.
pub fn stack_trace(path: &[u32]) -> Option<Arc<StackTrace>> {
    let functions = path.iter().map(|&line| Function { line, ..Function::default() }.into());
    StackTrace::new(functions.collect(), path.len().checked_sub(1)?, *path.last()?).map(Arc::new)
}

fn random_contention(random: &mut fastrand::Rng) -> Contention {
    let mut contention = Contention::default();
    for _ in 0..random.usize(..4) {
        let [waiter, held_at] =
            [(); 2].map(|()| stack_trace(&[1, random.u32(..3)][random.usize(..3)..]));
        let thread_name = random.bool().then(|| "t".into());
        let tag = random.bool().then_some(Tag::Int(1));
        let holder =
            random.bool().then_some(Participant { thread_name, tag, stack_trace: held_at });
        let blame = Blame { cause: Cause::HELD[random.usize(..2)], waiter, holder };
        contention.add(blame, Tally { time: random.u64(..1000), count: random.u64(..3) });
    }
    contention
}

pub fn totals_of(profile: &Profile) -> BTreeMap<Text, Totals> {
    let rows = profile.function_rows().into_iter();
    rows.map(|row| (profile.function(row.function).full_name(), row.totals)).collect()
}

pub fn edges_of(profile: &Profile) -> BTreeMap<[Text; 2], Totals> {
    let names = |ids: [FunctionId; 2]| ids.map(|id| profile.function(id).full_name());
    let rows = profile.edge_rows().into_iter();
    rows.map(|row| (names([row.caller, row.function]), row.totals)).collect()
}
