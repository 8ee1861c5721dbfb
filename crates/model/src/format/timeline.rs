//! How the native file holds a partition's timeline.

use serde::{Deserialize, Serialize};

use super::values::{Numbers, bounded, entry};
use crate::{Arrow, Cause, Dropped, Error, Result, Timeline, TimelineEvent, TimelineKind};

#[derive(Default, Serialize, Deserialize)]
pub struct StoredTimeline {
    /// Start, length, lane, kind, function or cause, kind of arrow, and its source and time.
    #[serde(deserialize_with = "bounded")]
    events: Vec<Numbers<8>>,
    dropped: u64,
    longest_dropped: u64,
}

fn to_row(event: &TimelineEvent) -> Numbers<8> {
    let [kind, subject] = match event.what {
        TimelineKind::Call(function) => [0, function.into()],
        TimelineKind::Await => [1, 0],
        TimelineKind::Wait(cause, is_guess) => [2 + u64::from(is_guess), cause as u64],
    };
    let [arrow, source, at] = match event.arrow {
        None => [0; 3],
        Some(Arrow::Release(thread)) => [1, thread, 0],
        Some(Arrow::Spawn(context, at)) => {
            [2 + u64::from(context < 0), context.unsigned_abs() as u64, at]
        }
    };
    Numbers([event.began, event.length, event.lane.into(), kind, subject, arrow, source, at])
}

fn from_row(row: Numbers<8>) -> Result<TimelineEvent> {
    let [began, length, lane, kind, subject, arrow, source, at] = row.0;
    let malformed = || Error::damaged("an event of the timeline is malformed");
    let what = match kind {
        0 => TimelineKind::Call(subject.try_into().map_err(|_| malformed())?),
        1 => TimelineKind::Await,
        2 | 3 => TimelineKind::Wait(*entry(&Cause::ALL, subject, "cause")?, kind == 3),
        _ => return Err(malformed()),
    };
    let arrow = match arrow {
        1 => Some(Arrow::Release(source)),
        2 => Some(Arrow::Spawn(source.into(), at)),
        3 => Some(Arrow::Spawn(-i128::from(source), at)),
        _ => None,
    };
    let lane = lane.try_into().ok().filter(|_| began.checked_add(length).is_some());
    Ok(TimelineEvent { length, began, lane: lane.ok_or_else(malformed)?, what, arrow })
}

impl StoredTimeline {
    pub fn of(timeline: &Timeline) -> Option<Self> {
        let events = timeline.events.iter().map(to_row).collect();
        let Dropped { count: dropped, longest: longest_dropped } = timeline.dropped;
        (*timeline != Timeline::default()).then_some(Self { events, dropped, longest_dropped })
    }

    pub fn read(self) -> Result<Timeline> {
        let events = self.events.into_iter().map(from_row).collect::<Result<_>>()?;
        let dropped = Dropped { count: self.dropped, longest: self.longest_dropped };
        Ok(Timeline { events, dropped })
    }
}
