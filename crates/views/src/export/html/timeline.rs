//! The timeline's lanes, cut down to what a page can draw.

use serde_json::{Value as Json, json};
use yrs_model::{Profile, TimelineEvent, TimelineKind};

use super::choices::Choices;
use crate::export::lanes;
use crate::units::count;

const MOST_EVENTS: usize = 30_000;
const MOST_LANES: usize = 300;
const MOST_DEPTH: usize = 4;

/// Each lane gets its waits and its outermost calls. A lane with user code shows only the user's calls.
pub fn data(profile: &Profile, choices: &Choices) -> Option<Json> {
    let mut all: Vec<_> = lanes::lanes(profile).into_iter().filter(|it| !it.1.is_empty()).collect();
    let events = || all.iter().flat_map(|(_, events)| events).map(|it| it.0);
    let start = events().map(|it| it.began).min()?;
    let end = events().map(|it| it.began.saturating_add(it.length)).max()?;
    let mut lengths: Vec<_> = events().map(|it| it.length).collect();
    let excess = lengths.len().checked_sub(MOST_EVENTS);
    let least = excess.map_or(0, |excess| *lengths.select_nth_unstable(excess).1);
    let mut notes = Vec::from_iter(lanes::dropped_note(profile));
    if least > 0 || all.len() > MOST_LANES {
        let [events, lanes] = [MOST_EVENTS, MOST_LANES].map(|it| count(it as u128));
        notes.push(format!("only the longest {events} events and {lanes} lanes are here; a .trace.json export has them all"));
        all.sort_by_cached_key(|(key, events)| {
            (key.1 > 0, std::cmp::Reverse(events.iter().map(|it| it.0.length).max()))
        });
        all.truncate(MOST_LANES);
        all.sort_by_key(|it| it.0);
    }
    let is_own: Vec<_> = profile.functions.iter().map(|it| !it.is_library()).collect();
    let is_own_call =
        |event: &TimelineEvent| matches!(event.what, TimelineKind::Call(id) if is_own[id as usize]);
    let lanes = all.iter().filter_map(|(key, events)| {
        let (thread, title) = choices.thread(key.0)?;
        let has_own = events.iter().any(|it| is_own_call(it.0));
        let (mut calls, mut waits, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for (event, _) in events.iter().filter(|it| it.0.length >= least) {
            let (began, length) = (event.began - start, event.length);
            match event.what {
                TimelineKind::Await => waits.push(json!([began, length, "await"])),
                TimelineKind::Wait(cause, is_guess) => waits.push(json!([began, length, cause.name(), is_guess])),
                TimelineKind::Call(_) if has_own && !is_own_call(event) => {}
                TimelineKind::Call(id) => {
                    ends.truncate(ends.partition_point(|&end| end > began));
                    if ends.len() < MOST_DEPTH {
                        calls.push(json!([began, length, id, ends.len()]));
                    }
                    ends.push(began.saturating_add(length).min(ends.last().copied().unwrap_or(u64::MAX)));
                }
            }
        }
        Some(json!({"name": lanes::name(profile, *key, events, title), "thread": thread, "calls": calls, "waits": waits}))
    });
    Some(json!({"length": end - start, "lanes": lanes.collect::<Vec<_>>(), "notes": notes}))
}
