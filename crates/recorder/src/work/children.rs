//! The children that a work has started, and which of the work's waits were for which child.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use yrs_model::ContextId;

use super::history::{History, Segment};
use super::{LogicalPathId, Waiting};

/// Past this many waits or ended children, the waits are resolved even though other children still run.
const MOST_UNRESOLVED: usize = 256;
/// How many of the children that outlast a wait are considered as the one that ended it.
const MOST_SIGNALLERS: usize = 8;
/// A thread may need a whole switch interval of the GIL to wake.
const PROMPT_NS: u64 = 6_000_000;
/// A few iterations of an event loop.
const AT_ONCE_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Task,
    Job,
    /// A thread or a greenlet.
    Thread,
}

/// Work that has been started, and has yet to begin.
pub struct Spawn {
    pub starter: LogicalPathId,
    pub kind: Kind,
    /// The context that started the work, and when.
    pub from: (ContextId, u64),
    /// The work was started under a tag, whose latency includes only the work that was waited for.
    pub is_tagged: bool,
    /// Where the work reports its end. `None` if nobody can wait for it.
    pub children: Option<Weak<Ended>>,
}

pub type Ended = Mutex<Vec<Child>>;

pub struct Child {
    pub root: LogicalPathId,
    pub kind: Kind,
    pub began: u64,
    pub ended: u64,
    /// When an exception was last thrown into the child, or failing that when its last await ended.
    pub woke: u64,
    pub was_thrown: bool,
    /// Whether the child becomes a root of the latency graph if no wait turns out to be for it.
    pub may_stand_alone: bool,
    pub history: History,
}

impl Child {
    /// Whether the child finished a long segment just before a wait ended, as a child does that hands
    /// over a result and keeps running.
    fn has_just_progressed(&self, wait: &Segment) -> bool {
        let just_before = wait.until.saturating_sub(PROMPT_NS.min(wait.time / 4))..=wait.until;
        let mut segments = self.history.segments.iter();
        segments.any(|it| just_before.contains(&it.until) && it.time >= wait.time / 8)
    }

    /// Whether the child left a long activity for the last time, late in a wait. That is as good a sign as its
    /// end, so a busy loop or machine may delay the waiter. A heartbeat keeps returning to its sleep.
    fn has_lately_finished(&self, wait: &Segment) -> bool {
        let mut spent = FxHashMap::<_, (u64, u64)>::default();
        for segment in &self.history.segments {
            let (time, until) = spent.entry(segment.key()).or_default();
            *time += segment.within(wait.from, wait.until).map_or(0, |it| it.time);
            *until = segment.until.max(*until);
        }
        spent.into_values().any(|(time, until)| {
            time >= wait.time / 8 && (wait.until - time / 4..=wait.until).contains(&until)
        })
    }

    /// The period in which an event may have caused the child's end, for example by cancelling it.
    fn trigger_time(&self) -> RangeInclusive<u64> {
        // A busy machine stretches the delay, and little is lost by mistaking a sibling that was
        // nearly as long.
        let age = self.woke.saturating_sub(self.began);
        let soon = if self.was_thrown { PROMPT_NS.max(age / 16) } else { AT_ONCE_NS.max(age / 32) };
        self.woke - soon.min(age / 8)..=self.woke
    }
}

#[derive(Default)]
pub struct Children {
    ended: Arc<Ended>,
    waits: Vec<(Segment, Waiting)>,
}

impl Children {
    pub fn for_child(&self) -> Weak<Ended> {
        Arc::downgrade(&self.ended)
    }

    /// An event may be applied some time after it came, and children on other threads may have ended meanwhile.
    pub fn have_all_ended_by(&self, time: u64) -> bool {
        Arc::weak_count(&self.ended) == 0 && self.ended.lock().iter().all(|it| it.ended <= time)
    }

    pub fn is_full(&self) -> bool {
        self.waits.len().max(self.ended.lock().len()) > MOST_UNRESOLVED
    }

    /// Rejoins a wait that a reading has cut in two, since the cut would look like the starter waking.
    pub fn add_wait(&mut self, segment: Segment, waiting: Waiting) {
        let continuing = (segment.key(), segment.from, waiting);
        match self.waits.last_mut() {
            Some((last, how)) if (last.key(), last.until, *how) == continuing => {
                last.join(&segment)
            }
            _ => self.waits.push((segment, waiting)),
        }
    }

    /// Passes `keep` the segments that fill the waits, and returns the children that stand alone.
    ///
    /// Works backwards in time. A child that a wait was for also gets the earlier waits that it ran through,
    /// since ending those sooner would have gained nothing. The exception is a child that its starter or a
    /// sibling ended.
    ///
    /// Children that ended after `now` are left for later.
    pub fn resolve(&mut self, now: u64, mut keep: impl FnMut(Segment)) -> Vec<Child> {
        let mut children: Vec<_> = self.ended.lock().extract_if(.., |it| it.ended <= now).collect();
        children.sort_by_key(|child| child.ended);
        self.waits.sort_by_key(|(wait, _)| wait.from);
        let mut critical: Option<usize> = None;
        for (wait, waiting) in self.waits.drain(..).rev() {
            let (mut reached, mut left) = (wait.until, wait.time);
            critical.take_if(|at| children[*at].trigger_time().contains(&wait.until));
            while reached > wait.from {
                let last_to_end = || {
                    let at = children.partition_point(|it| it.ended <= reached).checked_sub(1)?;
                    let is_for_it = reached < wait.until || is_for(&wait, waiting, &children[at]);
                    (children[at].ended > wait.from && is_for_it).then_some(at)
                };
                let signaller = || {
                    if reached != wait.until || waiting == Waiting::Surely {
                        return None;
                    }
                    let later = children.partition_point(|it| it.ended <= reached)..children.len();
                    let mut later = later.take(MOST_SIGNALLERS);
                    let prompt = later.clone().find(|&at| children[at].has_just_progressed(&wait));
                    prompt.or_else(|| later.find(|&at| children[at].has_lately_finished(&wait)))
                };
                let known = critical.filter(|&at| children[at].began < reached);
                let Some(at) = known.or_else(last_to_end).or_else(signaller) else {
                    break;
                };
                let trigger = trigger_of(&children, at).filter(|&it| children[it].ended <= reached);
                let from =
                    trigger.map_or(children[at].began, |it| children[it].ended).max(wait.from);
                let segments = children[at].history.segments.iter();
                for segment in segments.filter_map(|it| it.within(from, reached)) {
                    let time = segment.time.min(left);
                    left -= time;
                    keep(Segment { time, ..segment });
                }
                (reached, critical, children[at].may_stand_alone) =
                    (from, trigger.or(Some(at)), false);
            }
            keep(Segment { time: left, ..wait });
            // Children that ran beside the critical child are off the critical path.
            let first = children.partition_point(|it| it.ended <= wait.from);
            for it in children[first..].iter_mut().filter(|_| reached < wait.until) {
                it.may_stand_alone &=
                    it.ended > wait.until && (waiting != Waiting::Surely || it.began > wait.until);
            }
        }
        children.retain(|child| child.may_stand_alone);
        children
    }
}

/// The earlier sibling whose end seems to have ended this child. A sibling that began only just before is not.
fn trigger_of(children: &[Child], at: usize) -> Option<usize> {
    let time = children[at].trigger_time();
    let first = children.partition_point(|it| it.ended < *time.start());
    let mut ended_then = (first..at).take_while(|&it| children[it].ended <= *time.end());
    ended_then.find(|&it| children[it].began < *time.start()).filter(|_| time.start() < time.end())
}

fn is_for(wait: &Segment, waiting: Waiting, child: &Child) -> bool {
    waiting == Waiting::Surely
        || waiting == Waiting::ForFuture && child.kind == Kind::Job
        || wait.until - child.ended <= PROMPT_NS.max(wait.time / 4)
}
