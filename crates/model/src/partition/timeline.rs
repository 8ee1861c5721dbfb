//! When things happened.

use crate::{Cause, ContextId, FunctionId};

/// Of one reading, and of one partition.
pub const MOST_EVENTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum What {
    /// Or one step of it, on a thread's lane.
    Call(FunctionId),
    Await,
    /// With whether the thread also computed meanwhile, so that its place is a guess.
    Wait(Cause, bool),
}

/// Where an arrow to an event comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arrow {
    /// Who started the work, and when.
    Spawn(ContextId, u64),
    /// The native id of the thread that let go.
    Release(u64),
}

/// They order by length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub length: u64,
    /// In a profile, nanoseconds since the Unix epoch.
    pub began: u64,
    /// Zero for the context's own, or the number of a task or a greenlet on it.
    pub lane: u32,
    pub what: What,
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
    pub events: Vec<Event>,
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

    /// Leaves the longest, in order.
    pub fn trim(&mut self) {
        self.events.sort_unstable();
        for event in self.events.drain(..self.events.len().saturating_sub(MOST_EVENTS)) {
            self.dropped.add(Dropped { count: 1, longest: event.length });
        }
    }
}
