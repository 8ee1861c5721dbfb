//! Where the time that somebody waited for went: one partition's critical paths, by place and by kind.

use std::cmp::Reverse;

use crate::{Cause, FxIndexMap, Participant};

/// Past this many parts that have a holder, the smaller ones lose it.
pub const MOST_HELD_PARTS: usize = 512;

/// What work was doing at a moment. The order is that of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TimeKind {
    Cpu,
    Gc,
    /// Blocked on, or awaiting, a socket, a file or a child process.
    Io,
    /// Blocked on, or awaiting, a timer.
    Sleep,
    Gil,
    Preempted,
    /// Waiting for a lock, a semaphore or a pooled connection.
    Lock,
    /// Submitted, but not yet taken by a worker.
    Queued,
    /// Ready to go on, while its event loop or hub ran something else.
    Loop,
    Unknown,
}

impl TimeKind {
    pub const ALL: [Self; 10] = {
        use TimeKind::*;
        [Cpu, Gc, Io, Sleep, Gil, Preempted, Lock, Queued, Loop, Unknown]
    };

    pub fn name(self) -> &'static str {
        ["cpu", "gc", "io", "sleep", "gil", "preempted", "lock", "queued", "loop", "unknown"]
            [self as usize]
    }
}

impl From<Cause> for TimeKind {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Gil => Self::Gil,
            Cause::Lock => Self::Lock,
            Cause::Sleep => Self::Sleep,
            Cause::Preempted => Self::Preempted,
            Cause::Parked => Self::Unknown,
            Cause::Io => Self::Io,
        }
    }
}

/// Whose critical path a part is on. The order is that of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    /// A block of the partition's tag, or a request.
    Block,
    /// A thread whose start was not seen, as the main thread's is not, with the tasks that it runs a loop for.
    Thread,
    /// A task, job, thread or greenlet that nobody was seen to wait for.
    Unawaited,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Block, Self::Thread, Self::Unawaited];
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Part {
    pub scope: Scope,
    /// An index into the partition's logical paths, or [`NONE`](crate::NONE).
    pub logical: u32,
    /// The line that the path's innermost function outside the libraries was at. Zero if it is not known.
    pub line: u32,
    pub kind: TimeKind,
    /// The work was suspended, and not on a stack.
    pub is_awaiting: bool,
    /// The time was in another tag's block, whose partition has it too.
    pub is_in_inner_tag: bool,
    /// What had the lock, the GIL, the worker or the loop meanwhile. Most parts have none, so it is out of line.
    pub holder: Option<Box<Participant>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breakdown(Option<Box<FxIndexMap<Part, u64>>>);

impl Breakdown {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Part, u64)> + Clone {
        self.0.iter().flat_map(|parts| parts.iter()).map(|(part, time)| (part, *time))
    }

    pub fn add(&mut self, part: Part, time: u64) {
        let sum = self.0.get_or_insert_default().entry(part).or_default();
        *sum = sum.saturating_add(time);
    }

    /// Replaces each part with what `change` makes of it, if anything.
    pub fn change(&mut self, mut change: impl FnMut(Part) -> Option<Part>) {
        for (part, time) in self.0.take().into_iter().flat_map(|parts| *parts) {
            if let Some(part) = change(part) {
                self.add(part, time);
            }
        }
    }

    /// Bounds the number of parts that have a holder, keeping all of the time.
    pub fn fold_if_due(&mut self) {
        let is_due = self.iter().filter(|it| it.0.holder.is_some()).count() > MOST_HELD_PARTS;
        let Some(parts) = self.0.as_mut().filter(|_| is_due) else { return };
        parts.sort_by_cached_key(|part, time| (part.holder.is_none(), Reverse(*time)));
        let mut ranks = 0..MOST_HELD_PARTS / 2;
        self.change(|part| Some(Part { holder: ranks.next().and(part.holder), ..part }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_keeps_the_time_and_the_largest_holders() {
        let part = |thread: usize| Part {
            scope: Scope::Block,
            logical: 0,
            line: 0,
            kind: TimeKind::Lock,
            is_awaiting: false,
            is_in_inner_tag: false,
            holder: Some(Box::new(Participant {
                thread_name: Some(thread.to_string().into()),
                ..Participant::default()
            })),
        };
        let mut breakdown = Breakdown::default();
        for thread in 0..2_000 {
            breakdown.add(part(thread), if thread == 700 { 1_000 } else { 1 });
            breakdown.fold_if_due();
            assert!(breakdown.iter().count() <= MOST_HELD_PARTS + 1);
        }
        assert_eq!(breakdown.iter().map(|it| it.1).sum::<u64>(), 2_999);
        assert!(breakdown.iter().any(|it| it == (&part(700), 1_000)));
    }
}
