//! The timeline, by thread and task.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use yrs_model::{Dropped, Profile, Tag, TimelineEvent, TimelineKind};

use crate::units::{count, duration};

/// A context's index, and a lane number in that context. Lane 0 is the thread itself; the others are tasks.
pub type LaneKey = (u32, u32);
pub type TaggedEvent<'a> = (&'a TimelineEvent, Option<&'a Tag>);
type Lanes<'a> = BTreeMap<LaneKey, Vec<TaggedEvent<'a>>>;

pub fn dropped_note(profile: &Profile) -> Option<String> {
    let mut dropped = Dropped::default();
    for (_, partition) in &profile.partitions {
        dropped.add(partition.timeline.dropped);
    }
    let (number, longest) = (count(dropped.count.into()), duration(dropped.longest.into()));
    let note = format!(
        "the timeline was full, and dropped its {number} shortest events, of up to {longest}"
    );
    (dropped.count > 0).then_some(note)
}

/// Each lane's events, outer ones first. Every context has its own lane, since arrows may start there.
pub fn lanes(profile: &Profile) -> Lanes<'_> {
    let mut lanes: Lanes =
        (0..profile.contexts.len() as u32).map(|at| ((at, 0), Vec::new())).collect();
    for (key, partition) in &profile.partitions {
        let Some(context) = key.context else { continue };
        for event in &partition.timeline.events {
            lanes.entry((context, event.lane)).or_default().push((event, key.tag.as_ref()));
        }
    }
    for lane in lanes.values_mut() {
        lane.sort_by_key(|(it, _)| (it.began, Reverse(it.length), it.what));
    }
    lanes
}

/// A lane's name. A task's lane is named after its longest call and its `thread`.
pub fn name(profile: &Profile, lane: LaneKey, events: &[TaggedEvent], thread: &str) -> String {
    let call = |(it, _): &TaggedEvent| match it.what {
        TimelineKind::Call(id) => Some((it.length, id)),
        _ => None,
    };
    match (lane.1, events.iter().filter_map(call).max()) {
        (0, _) => thread.into(),
        (_, None) => format!("task on {thread}"),
        (_, Some((_, root))) => format!("{} on {thread}", profile.function(root).title()),
    }
}
