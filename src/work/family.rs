//! The work that one work has started, and its waits that may have been for that.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::branches::{BranchId, Waiting};
use super::trail::{Piece, Trail};
use crate::profile::ContextId;

/// Past this many waits, or this many that have ended, they are resolved though other work goes on.
const MOST_UNRESOLVED: usize = 256;
/// A thread may take a turn of the GIL to wake.
const PROMPT_NS: u64 = 6_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Task,
    Job,
    /// Or a greenlet.
    Thread,
}

/// Work that has been started, and has yet to begin.
pub struct Spawn {
    pub starter: BranchId,
    pub kind: Kind,
    /// Who started it, and when.
    pub from: (ContextId, u64),
    /// It was started under a tag, whose latency has only what was waited for.
    pub is_tagged: bool,
    /// `None` if nobody can wait for it.
    pub family: Option<Weak<Ended>>,
}

pub type Ended = Mutex<Vec<Child>>;

pub struct Child {
    pub root: BranchId,
    pub kind: Kind,
    pub began: u64,
    pub ended: u64,
    pub trail: Trail,
    /// Whether it stands by itself in the graph if no wait turns out to be for it.
    pub may_stand_alone: bool,
}

#[derive(Default)]
pub struct Family {
    ended: Arc<Ended>,
    pub waits: Vec<(Piece, Waiting)>,
}

impl Family {
    pub fn for_child(&self) -> Weak<Ended> {
        Arc::downgrade(&self.ended)
    }

    pub fn has_all_ended(&self) -> bool {
        Arc::weak_count(&self.ended) == 0
    }

    pub fn is_full(&self) -> bool {
        self.waits.len().max(self.ended.lock().len()) > MOST_UNRESOLVED
    }

    /// Gives `keep` the pieces that fill the waits, and returns the children that stand alone.
    ///
    /// It goes backwards. A child that a wait was for also gets the earlier waits that it ran through,
    /// since ending those sooner would have gained nothing.
    pub fn resolve(&mut self, mut keep: impl FnMut(Piece)) -> Vec<Child> {
        let mut children = std::mem::take(&mut *self.ended.lock());
        children.sort_by_key(|child| child.ended);
        self.waits.sort_by_key(|(wait, _)| wait.from);
        let mut critical: Option<usize> = None;
        for (wait, waiting) in self.waits.drain(..).rev() {
            let (mut reached, mut left) = (wait.until, wait.time);
            while reached > wait.from {
                let last_to_end = || {
                    let at = children.partition_point(|it| it.ended <= reached).checked_sub(1)?;
                    let is_for_it = reached < wait.until || is_for(&wait, waiting, &children[at]);
                    (children[at].ended > wait.from && is_for_it).then_some(at)
                };
                let Some(at) =
                    critical.filter(|&at| children[at].began < reached).or_else(last_to_end)
                else {
                    break;
                };
                let from = children[at].began.max(wait.from);
                for piece in
                    children[at].trail.pieces.iter().filter_map(|it| it.within(from, reached))
                {
                    let time = piece.time.min(left);
                    left -= time;
                    keep(Piece { time, ..piece });
                }
                (reached, critical, children[at].may_stand_alone) = (from, Some(at), false);
            }
            keep(Piece { time: left, ..wait });
            // Those that ran beside the critical one are off the path.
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

fn is_for(wait: &Piece, waiting: Waiting, child: &Child) -> bool {
    waiting == Waiting::Surely
        || waiting == Waiting::ForFuture && child.kind == Kind::Job
        || wait.until - child.ended <= PROMPT_NS.max(wait.time / 4)
}
