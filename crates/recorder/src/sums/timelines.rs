//! The longest events of all threads, for each subscriber that wants a timeline.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use yrs_model::{Arrow, ContextId, Dropped, MOST_EVENTS, Tag, Timeline, TimelineEvent};
use yrs_system::clock::{WallClock, since_epoch};
use yrs_system::memory;

use super::Owner;
use crate::{Labels, SubscriptionId};

type TimelineKey = (ContextId, Option<Tag>);

/// Ordered by decreasing length, so that a max-heap pops the shortest event.
struct Kept(TimelineEvent, ContextId, Labels);

impl Ord for Kept {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.length.cmp(&self.0.length)
    }
}

impl PartialOrd for Kept {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kept {}

/// One moment, on the profiler's wall clock and on the epoch clock that all processes share.
#[derive(Clone, Copy, Default)]
struct Anchor {
    wall: i128,
    epoch: i128,
}

impl Anchor {
    /// The best of a few tries, since the thread may be interrupted between the two clocks.
    fn now() -> Self {
        let once = |_| {
            let before = WallClock::get().now();
            let epoch = since_epoch().into();
            let after = WallClock::get().now();
            (after.wrapping_sub(before), Self { wall: before.into(), epoch })
        };
        let tries: [_; 3] = std::array::from_fn(once);
        tries.into_iter().min_by_key(|it| it.0).unwrap_or(tries[0]).1
    }

    /// Corrects for drift between the clocks. More than a thousandth means that the epoch clock was set.
    fn to_epoch(self, earlier: Self, wall: u64) -> u64 {
        let (ours, theirs) = ((self.wall - earlier.wall).max(1), self.epoch - earlier.epoch);
        let theirs = if (theirs - ours).abs() * 1000 < ours { theirs } else { ours };
        (self.epoch + ((i128::from(wall) - self.wall) * theirs).div_euclid(ours)).max(0) as u64
    }
}

#[derive(Default)]
struct Buffer {
    subscription: SubscriptionId,
    least: u64,
    since: Anchor,
    kept: BinaryHeap<Kept>,
    dropped: Dropped,
}

/// By subscriber.
#[derive(Default)]
pub struct Timelines(Mutex<FxHashMap<u64, Buffer>>);

impl Timelines {
    pub fn open(&self, subscriber: u64, subscription: SubscriptionId, least: u64) {
        let new = || Buffer { since: Anchor::now(), ..Buffer::default() };
        let mut all = self.0.lock();
        let buffer = all.entry(subscriber).or_insert_with(new);
        (buffer.subscription, buffer.least) = (subscription, least);
    }

    pub fn close(&self, subscriber: u64) {
        self.0.lock().remove(&subscriber);
    }

    pub(crate) fn add(&self, event: TimelineEvent, owner: &Owner) {
        let is_for = |it: &&mut Buffer| {
            event.length >= it.least && owner.subscriptions.position(it.subscription).is_some()
        };
        for buffer in self.0.lock().values_mut().filter(is_for) {
            // An event holds on to its request only if the route is still unknown.
            let tag = owner.labels.effective_tag().cloned();
            let capture = owner.labels.awaited_request().and_then(|_| owner.labels.capture.clone());
            buffer.kept.push(Kept(event, owner.context, Labels { tag, capture }));
            if buffer.kept.len() > MOST_EVENTS || memory::is_tight() {
                let longest = buffer.kept.pop().map_or(0, |shortest| shortest.0.length);
                buffer.dropped.add(Dropped { count: 1, longest });
            }
        }
    }

    pub(crate) fn note_dropped(&self, dropped: Dropped) {
        if dropped.count > 0 {
            for buffer in self.0.lock().values_mut() {
                buffer.dropped.add(dropped);
            }
        }
    }

    /// One of the returned timelines has the count of all dropped events.
    pub fn read(&self, subscriber: u64, take: bool) -> FxHashMap<TimelineKey, Timeline> {
        let (mut all, mut found) = (self.0.lock(), FxHashMap::<_, Timeline>::default());
        let Some(buffer) = all.get_mut(&subscriber) else { return found };
        let now = Anchor::now();
        let convert = |wall| now.to_epoch(buffer.since, wall);
        for Kept(event, context, labels) in &buffer.kept {
            let arrow = event.arrow.map(|it| {
                if let Arrow::Spawn(id, at) = it { Arrow::Spawn(id, convert(at)) } else { it }
            });
            let (began, ended) = (convert(event.began), convert(event.began + event.length));
            let timeline = found.entry((*context, labels.effective_tag().cloned())).or_default();
            timeline.events.push(TimelineEvent { began, length: ended - began, arrow, ..*event });
        }
        if let Some(timeline) = found.values_mut().next() {
            timeline.dropped = buffer.dropped;
        }
        if take {
            (buffer.kept, buffer.dropped) = Default::default();
        }
        found
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.lock().values().map(|it| it.kept.capacity() * size_of::<Kept>()).sum()
    }
}
