//! The timeline: individual calls and waits, with their start times.

use crate::{Cause, ContextId, FunctionId};

/// The limit on events in one reading of the recorder, and in one partition.
pub const MOST_EVENTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimelineKind {
    /// A call, or on a thread's lane one step of a call.
    Call(FunctionId),
    Await,
    /// The flag says that the thread also computed meanwhile, so the wait's start is an estimate.
    Wait(Cause, bool),
}

/// Where an arrow to an event comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arrow {
    /// The context that started the work, and when.
    Spawn(ContextId, u64),
    /// The native id of the thread that released the lock or the GIL.
    Release(u64),
}

/// `length` comes first so that events sort by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimelineEvent {
    pub length: u64,
    /// In a profile, nanoseconds since the Unix epoch.
    pub began: u64,
    /// Zero for the context's own lane, or the number of a task or a greenlet on the context.
    pub lane: u32,
    pub what: TimelineKind,
    pub arrow: Option<Arrow>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    pub count: u64,
    pub longest: u64,
}

impl Dropped {
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.longest = self.longest.max(other.longest);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    pub events: Vec<TimelineEvent>,
    pub dropped: Dropped,
}

impl Timeline {
    pub fn add(&mut self, other: &Self) {
        self.events.extend(&other.events);
        self.dropped.add(other.dropped);
        if self.events.len() > 2 * MOST_EVENTS {
            self.trim();
        }
    }

    /// Sorts the events, and drops all but the longest [`MOST_EVENTS`].
    pub fn trim(&mut self) {
        self.events.sort_unstable();
        for event in self.events.drain(..self.events.len().saturating_sub(MOST_EVENTS)) {
            self.dropped.add(Dropped { count: 1, longest: event.length });
        }
    }
}
