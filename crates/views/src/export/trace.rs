//! The timeline in the Trace Event format, which Perfetto reads. Times are microseconds from its start.

use std::io::Write;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};
use yrs_model::{Arrow, ContextKind, Profile, Result, Tag, TimelineEvent, TimelineKind};

use super::lanes::{self, LaneKey, TaggedEvent, lanes};
use crate::usage;

pub fn caveats(profile: &Profile) -> Vec<String> {
    profile.gaps.describe().into_iter().chain(lanes::dropped_note(profile)).collect()
}

struct Writer<'a> {
    profile: &'a Profile,
    out: &'a mut dyn Write,
    start: u64,
    /// The pid to show for each session, made unique because two sessions may have had the same pid.
    pids: Vec<u32>,
    tids: FxHashMap<LaneKey, usize>,
    /// Contexts by session, and by id or by native id.
    by_id: FxHashMap<(u32, i128), u32>,
    by_native_id: FxHashMap<(u32, u64), u32>,
    written: usize,
}

impl Writer<'_> {
    fn put(&mut self, lane: LaneKey, mut event: Json) -> Result<()> {
        event["pid"] = json!(self.pids[self.profile.context(lane.0).session as usize]);
        event["tid"] = json!(self.tids[&lane]);
        write!(self.out, "{}\n{event}", if self.written == 0 { "" } else { "," })?;
        self.written += 1;
        Ok(())
    }

    fn time(&self, moment: u64) -> f64 {
        moment.saturating_sub(self.start) as f64 / 1e3
    }

    fn name_lane(&mut self, lane: LaneKey, events: &[TaggedEvent]) -> Result<()> {
        let (profile, context) = (self.profile, self.profile.context(lane.0));
        let name = lanes::name(profile, lane, events, &context.thread_name.to_string());
        let command = profile.session(context.session).command().to_string();
        if lane.1 == 0 {
            self.put(lane, json!({"ph": "M", "name": "process_name", "args": {"name": command}}))?;
        }
        self.put(lane, json!({"ph": "M", "name": "thread_name", "args": {"name": name}}))
    }

    fn slice(&mut self, lane: LaneKey, event: &TimelineEvent, tag: Option<&Tag>) -> Result<()> {
        let (name, kind, mut details) = match event.what {
            TimelineKind::Call(id) => {
                let function = self.profile.function(id);
                (function.title(), "call", json!({"where": function.location()}))
            }
            TimelineKind::Await => ("[await]".into(), "await", json!({})),
            TimelineKind::Wait(cause, is_guess) => {
                let details = if is_guess { json!({"start": "estimated"}) } else { json!({}) };
                (format!("[{}]", cause.name()), "wait", details)
            }
        };
        if let Some(tag) = tag {
            details["tag"] = json!(tag.to_string());
        }
        let (at, length) = (self.time(event.began), event.length as f64 / 1e3);
        let slice =
            json!({"ph": "X", "name": name, "cat": kind, "ts": at, "dur": length, "args": details});
        self.put(lane, slice)
    }

    /// An arrow needs a slice at each end.
    fn arrow(&mut self, lane: LaneKey, event: &TimelineEvent) -> Result<()> {
        let (session, ended) =
            (self.profile.context(lane.0).session, event.began.saturating_add(event.length));
        let (name, source, from, to) = match event.arrow {
            None => return Ok(()),
            Some(Arrow::Spawn(id, at)) => {
                ("spawn", self.by_id.get(&(session, id)), at, event.began)
            }
            Some(Arrow::Release(id)) => {
                let source = self.by_native_id.get(&(session, id));
                ("release", source, ended.saturating_sub(2), ended.saturating_sub(1))
            }
        };
        let Some(&source) = source else { return Ok(()) };
        let (id, from, to) = (self.written, self.time(from.min(to)), self.time(to));
        let anchor =
            json!({"ph": "X", "name": format!("[{name}]"), "cat": name, "ts": from, "dur": 0});
        self.put((source, 0), anchor)?;
        self.put((source, 0), json!({"ph": "s", "name": name, "cat": name, "id": id, "ts": from}))?;
        self.put(lane, json!({"ph": "f", "bp": "e", "name": name, "cat": name, "id": id, "ts": to}))
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let lanes = lanes(profile);
    let first = |(it, _): &(&TimelineEvent, _)| {
        if let Some(Arrow::Spawn(_, at)) = it.arrow { at } else { it.began }
    };
    let Some(start) = lanes.values().flatten().map(first).min() else {
        return Err(usage(
            "this profile has no timeline; record one with `yrs run --timeline 1ms`",
        ));
    };
    let mut taken = FxHashSet::default();
    let unused = |pid: u32| {
        let mut candidates = (0..).map(|n: u32| pid.wrapping_add(n.wrapping_mul(10_000_001)));
        candidates.find(|&it| taken.insert(it)).unwrap_or(pid)
    };
    let contexts = (0..).zip(&profile.contexts);
    let threads = contexts.clone().filter(|(_, it)| it.kind == ContextKind::Thread);
    let about = json!({"start_time_ns": start.to_string(), "notes": caveats(profile)});
    write!(out, r#"{{"displayTimeUnit": "ms", "metadata": {about}, "traceEvents": ["#)?;
    let mut writer = Writer {
        pids: profile.sessions.iter().map(|it| it.pid).map(unused).collect(),
        // Above every pid, since a viewer takes a thread whose tid equals the pid for the main thread.
        tids: lanes.keys().copied().zip(1 << 23..).collect(),
        by_id: contexts.map(|(at, it)| ((it.session, it.id), at)).collect(),
        by_native_id: threads.map(|(at, it)| ((it.session, it.native_id), at)).collect(),
        written: 0,
        profile,
        out,
        start,
    };
    for (&lane, events) in &lanes {
        writer.name_lane(lane, events)?;
        events.iter().try_for_each(|(event, tag)| writer.slice(lane, event, *tag))?;
    }
    for (&lane, events) in &lanes {
        events.iter().try_for_each(|(event, _)| writer.arrow(lane, event))?;
    }
    Ok(writeln!(writer.out, "]}}")?)
}
