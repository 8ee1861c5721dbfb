//! pprof's gzipped protocol buffer. The field numbers are those of its `profile.proto`.

use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxHashMap;
use yrs_model::{CallTree, Grouping, Measure, Profile, Result, Weight};

use super::stacks;
use crate::table::overhead_note;

/// Fields of type `i64` that name something are indices into `strings`.
#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_ns: i64,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
    #[prost(int64, tag = "5")]
    start_line: i64,
}

/// pprof's tools tell functions apart by name alone. So duplicate names get their module, as Go's have their
/// package, then their line, then their qualified name and file, until they differ.
fn distinct_names(frames: &[yrs_model::Function]) -> Vec<String> {
    let longer: [fn(&str, &yrs_model::Function) -> String; 3] = [
        |name, it| format!("{}.{name}", it.module_title()),
        |name, it| format!("{name}:{}", it.line),
        |name, it| format!("{name} {} in {}", it.qualname, it.file),
    ];
    let mut names: Vec<_> = frames.iter().map(yrs_model::Function::title).collect();
    for lengthen in longer {
        let mut counts = FxHashMap::<String, u32>::default();
        for name in &names {
            *counts.entry(name.clone()).or_default() += 1;
        }
        for (name, frame) in names.iter_mut().zip(frames).filter(|it| counts[&*it.0] > 1) {
            *name = lengthen(name, frame);
        }
    }
    names
}

pub fn write(profile: &Profile, default: Weight, out: &mut dyn Write) -> Result<()> {
    profile.require_paths()?;
    let mut zipped = GzEncoder::new(out, Compression::default());
    let mut out = BufWriter::new(&mut zipped);
    let mut strings = IndexSet::from([String::new()]);
    let mut string = |text: &str| strings.insert_full(text.to_owned()).0 as i64;

    let parts = Weight::parts().filter(|part| profile.has(part.measure()));
    let weights: Vec<_> = match default {
        Weight::Latency => vec![default],
        _ => [Weight::Cpu, Weight::Wait, Weight::Wall].into_iter().chain(parts).collect(),
    };
    let has_calls = default != Weight::Latency;

    // Messages written one after another read as one, so samples need not be held in memory.
    for partition @ (key, _) in &profile.partitions {
        let thread =
            key.context.map(|index| ("thread", profile.context(index).thread_name.to_string()));
        let tag = key.tag.as_ref().map(|tag| ("tag", tag.to_string()));
        let pid = ("pid", profile.session(key.session).pid.to_string());
        let label = |(key, text): (&str, String)| Label { key: string(key), text: string(&text) };
        let labels: Vec<Label> = thread.into_iter().chain(tag).chain([pid]).map(label).collect();
        stacks::for_each(profile, &CallTree::of(profile, [partition]), |stack, totals| {
            if totals[Measure::Calls] + Weight::Wall.own(totals) == 0 {
                return Ok(());
            }
            let calls = has_calls.then_some(totals[Measure::Calls]);
            let values = calls.into_iter().chain(weights.iter().map(|it| it.own(totals)));
            let samples = vec![Sample {
                locations: stack.iter().rev().map(|&id| u64::from(id) + 1).collect(),
                values: values.map(|value| value.min(i64::MAX as u128) as i64).collect(),
                labels: labels.clone(),
            }];
            out.write_all(&Document { samples, ..Document::default() }.encode_to_vec())
        })?;
    }

    let default_sample_type = string(default.name());
    let mut document = Document { period: 1, default_sample_type, ..Document::default() };
    let times = weights.iter().map(|weight| (weight.name(), "nanoseconds"));
    for (kind, unit) in has_calls.then_some(("calls", "count")).into_iter().chain(times) {
        document.sample_types.push(ValueType { kind: string(kind), unit: string(unit) });
    }
    document.comments.extend(overhead_note(profile).map(|note| string(&note)));
    document.period_type = Some(ValueType { kind: string("wall"), unit: string("nanoseconds") });
    document.time_ns =
        profile.sessions.iter().map(|session| session.started_ns as i64).min().unwrap_or(0);
    // The recording lasted as long as its longest thread.
    let longest =
        profile.groups(Grouping::Thread).iter().map(|it| it.totals[Measure::OnStack]).max();
    document.duration_ns = longest.unwrap_or(0).min(i64::MAX as u128) as i64;
    let frames = stacks::frames(profile);
    for ((id, frame), name) in (1..).zip(&frames).zip(distinct_names(&frames)) {
        let (name, file, line) =
            (string(&name), string(&frame.file.to_string()), frame.line.into());
        document.functions.push(Function { id, name, file, start_line: line });
        document.locations.push(Location { id, lines: vec![Line { function: id, line }] });
    }
    document.strings = strings.into_iter().collect();
    out.write_all(&document.encode_to_vec())?;
    out.flush()?;
    drop(out);
    Ok(zipped.try_finish()?)
}
