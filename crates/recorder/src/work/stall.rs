//! Which function is to blame for a long step of a task or a greenlet, and which steps have held up the loop.

use std::collections::VecDeque;
use std::sync::Arc;

use yrs_model::FunctionId;

use super::LogicalPathId;
use super::wake::Serial;
use crate::{Holder, Labels};

/// The labels of a long call, and the innermost coroutine that it ran in.
type Culprit = (Labels, FunctionId);

/// As many as an await chain has in a web framework.
const USUAL_CALLS: usize = 32;

/// Stretches of a step that are not the task's own doing.
#[derive(Default)]
pub struct Stretches {
    /// When each began, and the total time of the earlier ones.
    starts: Vec<(u64, u64)>,
    total: u64,
}

impl Stretches {
    /// `open_calls` gives when each call on the stack began to run, in order. No other past moment will be asked about, so
    /// a step that never ends takes no more room than its stack.
    pub fn add(&mut self, from: u64, time: u64, open_calls: impl Iterator<Item = u64>) {
        self.starts.push((from, self.total));
        self.total += time;
        self.starts = open_calls.filter_map(|began| self.first_since(began)).collect();
        self.starts.dedup();
    }

    fn first_since(&self, moment: u64) -> Option<(u64, u64)> {
        self.starts.get(self.starts.partition_point(|it| it.0 < moment)).copied()
    }

    fn time_since(&self, moment: u64) -> u64 {
        self.first_since(moment).map_or(0, |it| self.total - it.1)
    }
}

/// The long calls of one step.
#[derive(Default)]
pub struct Step {
    /// Few steps stall, so a path's calls are added up only when they must be.
    calls: Vec<(LogicalPathId, u64, Culprit)>,
    /// The steps of eagerly started tasks.
    pub in_other_tasks: Stretches,
    /// The waits for a processor, which fall on whatever function happens to be running.
    pub preempted: Stretches,
}

impl Step {
    /// For how much of `from..now` this task had the loop.
    pub fn on_loop(&self, from: u64, now: u64) -> u64 {
        (now - from).saturating_sub(self.in_other_tasks.time_since(from))
    }

    /// How much of that the task is to blame for.
    pub fn length(&self, from: u64, now: u64) -> u64 {
        self.on_loop(from, now).saturating_sub(self.preempted.time_since(from))
    }

    pub fn note_call(&mut self, logical: LogicalPathId, (from, now): (u64, u64), who: Culprit) {
        if self.calls.len() == self.calls.capacity() {
            self.add_up();
            self.calls.reserve(self.calls.len().max(USUAL_CALLS));
        }
        self.calls.push((logical, self.length(from, now), who));
    }

    /// Leaves one entry for each path, in order. It has the culprit of the path's first call.
    fn add_up(&mut self) {
        self.calls.sort_by_key(|it| it.0);
        self.calls.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
    }

    /// The innermost path that took at least half of the step. A path's id is greater than its callers'.
    pub fn culprit(mut self, length: u64) -> Option<(LogicalPathId, Culprit)> {
        self.add_up();
        let (logical, _, who) = self.calls.into_iter().rfind(|it| 2 * it.1 >= length)?;
        Some((logical, who))
    }
}

const MOST_RECENT: usize = 128;
/// A loop that is free for longer than this between two stalls has polled its sockets and its timers.
const LONGEST_BREAK_NS: u64 = 1_000_000;
/// On a busy machine its first poll comes later. Unless it has slept, a break may last a stall's length divided by this.
const STALL_PER_BREAK: u64 = 10;

/// gevent's hub polls in the middle of a long run of callbacks, and may be blocked for a moment without having slept.
const LEAST_SLEEP_NS: u64 = 2_000_000;

struct Stall {
    from: u64,
    until: u64,
    work: Serial,
    holder: Arc<Holder>,
}

/// A thread's latest stalls, oldest first.
#[derive(Default)]
pub struct RecentStalls {
    /// When the latest one ended.
    pub until: u64,
    /// When the thread's loop or hub last woke. It had run all its callbacks before it slept.
    pub loop_woke_at: u64,
    /// How long it has been blocked since then.
    loop_blocked: u64,
    all: VecDeque<Stall>,
}

impl RecentStalls {
    pub fn note_loop_blocked(&mut self, time: u64, until: u64) {
        self.loop_blocked += time;
        if self.loop_blocked >= LEAST_SLEEP_NS {
            (self.loop_woke_at, self.loop_blocked) = (until, 0);
        }
    }

    pub fn add(&mut self, (from, until): (u64, u64), work: Serial, holder: Arc<Holder>) {
        if self.all.len() == MOST_RECENT {
            self.all.pop_front();
        }
        // An eagerly started task stalls inside its starter's step.
        self.all.push_back(Stall { from: from.max(self.until).min(until), until, work, holder });
        self.until = until;
    }

    /// The parts of stalls that lie in a period, the latest first.
    pub fn within(&self, from: u64, until: u64) -> impl Iterator<Item = (u64, u64, &Arc<Holder>)> {
        let later = self.all.iter().rev().take_while(move |it| it.until > from);
        let parts = later.map(move |it| (it.from.max(from), it.until.min(until), &it.holder));
        parts.filter(|it| it.0 < it.1)
    }

    /// The start of the stalls that lead up to a moment with no poll of the loop between them, or else that moment.
    /// A work that has stalled twice has let the loop poll.
    pub fn busy_since(&self, moment: u64) -> u64 {
        let (mut since, mut works) = (moment, Vec::new());
        for stall in self.all.iter().rev().skip_while(|it| it.from >= moment) {
            let has_slept = self.loop_woke_at > stall.until;
            let delay = if has_slept { 0 } else { (stall.until - stall.from) / STALL_PER_BREAK };
            if stall.until + LONGEST_BREAK_NS.max(delay) < since || works.contains(&stall.work) {
                break;
            }
            since = stall.from;
            works.push(stall.work);
        }
        since
    }
}
