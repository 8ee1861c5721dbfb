//! The timeline's lanes, cut down to what a page can hold.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};
use yrs_model::{
    Arrow, Cause, ContextKind, Function, FunctionId, GroupKey, IdleEffect, IdleState, NONE,
    Profile, TimeKind, TimelineEvent, TimelineKind,
};

use super::choices::Choices;
use crate::export::lanes::{self, LaneKey, TaggedEvent};
use crate::units::{count, duration};

/// Of calls, and as many again of waits, so that many calls cannot hide the contention beneath them.
const MOST_EVENTS: usize = 60_000;
const MOST_LANES: usize = 3_000;

fn is_call(event: &TimelineEvent) -> bool {
    matches!(event.what, TimelineKind::Call(_))
}

/// A lane with user code shows none of a library's calls.
fn is_shown_in<'a>(
    profile: &Profile,
    is_library: &'a [bool],
    lane: &[TaggedEvent],
) -> impl Fn(&TimelineEvent) -> bool + use<'a> {
    let is_own = |id| !is_library[id as usize] && !profile.function(id).is_operation();
    let has_own = lane.iter().any(|it| matches!(it.0.what, TimelineKind::Call(id) if is_own(id)));
    move |it| !(has_own && matches!(it.what, TimelineKind::Call(id) if is_library[id as usize]))
}

struct LaneWriter<'a> {
    profile: &'a Profile,
    choices: &'a Choices,
    start: u64,
    /// The length of the shortest wait that is kept, and of the shortest call.
    least: [u64; 2],
    /// These two are by function.
    is_library: Vec<bool>,
    idle_effects: Vec<IdleEffect>,
    /// See [`lock_waiters`].
    lock_waiters: FxHashSet<FunctionId>,
    /// The threads' contexts, by session and native id.
    threads: FxHashMap<(u32, u64), u32>,
}

pub fn data(profile: &Profile, choices: &Choices) -> Option<Json> {
    let mut all: Vec<_> = lanes::lanes(profile).into_iter().filter(|it| !it.1.is_empty()).collect();
    let events = || all.iter().flat_map(|(_, events)| events).map(|it| it.0);
    let start = events().map(|it| it.began).min()?;
    let end = events().map(|it| it.began.saturating_add(it.length)).max()?;
    let is_library: Vec<_> = profile.functions.iter().map(Function::is_library).collect();
    let least = [false, true].map(|are_calls| {
        let shown = all.iter().flat_map(|(_, events)| {
            let is_shown = is_shown_in(profile, &is_library, events);
            events.iter().map(|it| it.0).filter(move |it| is_shown(it))
        });
        let mut lengths: Vec<_> =
            shown.filter(|it| is_call(it) == are_calls).map(|it| it.length).collect();
        lengths
            .len()
            .checked_sub(MOST_EVENTS)
            .map_or(0, |excess| *lengths.select_nth_unstable(excess).1)
    });
    let mut notes = Vec::from_iter(lanes::dropped_note(profile));
    let remedy = "a .trace.json export has them all";
    for (least, noun) in least.into_iter().zip(["waits", "calls"]).filter(|it| it.0 > 0) {
        notes.push(format!("{noun} of under {} are left out; {remedy}", duration(least.into())));
    }
    if all.len() > MOST_LANES {
        notes.push(format!(
            "only the {} lanes with the longest events are here; {remedy}",
            count(MOST_LANES as u128)
        ));
        all.sort_by_cached_key(|(key, events)| {
            (key.1 > 0, Reverse(events.iter().map(|it| it.0.length).max()))
        });
        all.truncate(MOST_LANES);
        all.sort_by_key(|it| it.0);
    }
    let threads = profile.contexts.iter().zip(0..).filter(|it| it.0.kind == ContextKind::Thread);
    let writer = LaneWriter {
        profile,
        choices,
        start,
        least,
        lock_waiters: lock_waiters(profile, &is_library),
        is_library,
        idle_effects: profile.functions.iter().map(Function::idle_effect).collect(),
        threads: threads.map(|(it, index)| ((it.session, it.native_id), index)).collect(),
    };
    let lanes: Vec<_> = all.iter().filter_map(|(key, events)| writer.lane(*key, events)).collect();
    Some(json!({"length": end - start, "lanes": lanes, "notes": notes}))
}

/// The user's functions that have waited for something that another held. A wait on a queue in one of these is a
/// wait for a pool, so it is not idle.
fn lock_waiters(profile: &Profile, is_library: &[bool]) -> FxHashSet<FunctionId> {
    let in_partitions = profile.partitions.iter().flat_map(|(_, partition)| {
        let key = |id: u32| partition.logical_paths.get(id as usize).map(|it| it.key);
        let waits = partition.breakdown.iter().filter(|it| it.0.kind == TimeKind::Lock);
        waits.filter_map(move |(part, _)| {
            let outwards = std::iter::successors(key(part.logical), |it| key(it.parent));
            outwards.map(|it| it.function).find(|&it| !is_library[it as usize])
        })
    });
    in_partitions.collect()
}

impl LaneWriter<'_> {
    /// A call is its start, length, tag and function. A wait has its part's name in place of a function, and
    /// then the holder's thread and whether its start is estimated.
    fn lane(&self, key: LaneKey, events: &[TaggedEvent]) -> Option<Json> {
        let (thread, title) = self.choices.thread(key.0)?;
        let session = self.profile.context(key.0).session;
        let is_shown = is_shown_in(self.profile, &self.is_library, events);
        let (mut calls, mut waits) = (Vec::new(), Vec::new());
        // The end of each open call, and inside it the idle state and the user's innermost function.
        let mut open: Vec<(u64, IdleState, FunctionId)> = Vec::new();
        for &(event, tag) in events {
            let (began, length) = (event.began - self.start, event.length);
            while open.pop_if(|it| it.0 <= began).is_some() {}
            let (_, idle_state, owner) =
                open.last().copied().unwrap_or((0, IdleState::Working, NONE));
            let is_kept = length >= self.least[usize::from(is_call(event))];
            // Nothing inside a request is idle.
            let is_idle =
                idle_state.is_idle() && tag.is_none() && !self.lock_waiters.contains(&owner);
            let tag = self.choices.place(&GroupKey::Tag(tag.cloned()));
            match event.what {
                TimelineKind::Call(id) => {
                    open.push((
                        began.saturating_add(length),
                        idle_state.then(self.idle_effects[id as usize]),
                        if self.is_library[id as usize] { owner } else { id },
                    ));
                    if is_kept && is_shown(event) {
                        calls.push(json!([began, length, tag, id]));
                    }
                }
                _ if !is_kept => {}
                TimelineKind::Await => {
                    waits.push(json!([began, length, tag, if is_idle { "idle" } else { "await" }]))
                }
                TimelineKind::Wait(cause, is_guess) => {
                    // A thread that has woken, and waits for the GIL or a processor, is no longer idle.
                    let is_idle = is_idle && !matches!(cause, Cause::Gil | Cause::Preempted);
                    let holder = self.holder(session, event).filter(|_| !is_idle);
                    waits.push(json!([
                        began,
                        length,
                        tag,
                        if is_idle { "idle" } else { cause.name() },
                        holder,
                        is_guess
                    ]));
                }
            }
        }
        Some(json!({
            "name": lanes::name(self.profile, key, events, title),
            "thread": thread,
            "process": self.choices.place(&GroupKey::Process(session)),
            "calls": calls,
            "waits": waits,
        }))
    }

    fn holder(&self, session: u32, wait: &TimelineEvent) -> Option<usize> {
        let Some(Arrow::Release(native_id)) = wait.arrow else { return None };
        Some(self.choices.thread(*self.threads.get(&(session, native_id))?)?.0)
    }
}
