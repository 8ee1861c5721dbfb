//! The work that a work has started, once that has ended.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use yrs_model::ContextId;

use super::wake::Serial;
use super::{Kind, LogicalPathId, Wake};

/// Past this many ended children, those that no wait has been for are taken to stand alone.
const MOST_ENDED: usize = 256;

/// Work that has been started, and has yet to begin.
pub struct Spawn {
    pub starter: LogicalPathId,
    pub starting_work: Serial,
    pub kind: Kind,
    /// The context that started the work, and when.
    pub from: (ContextId, u64),
    /// The work was started under a tag, whose latency includes only the work that was waited for.
    pub is_tagged: bool,
    /// The work is the task that its thread runs a loop for, so its time is that thread's own.
    pub stands_for_thread: bool,
    /// The address of the `Thread`, or of gevent's `Greenlet`, which is what others join.
    pub object: Option<usize>,
    /// Where the work reports its end. `None` if nobody can wait for it.
    pub children: Option<Weak<Ended>>,
}

/// A starter that does not look at its children, as a thread does not while it runs a loop, keeps no more than this.
pub const MOST_UNSEEN: usize = 16 * MOST_ENDED;

pub type Ended = Mutex<Vec<Child>>;

pub struct Child {
    pub wake: Arc<Wake>,
    /// Whether the child becomes a root of the latency graph if no wait turns out to be for it.
    pub may_stand_alone: bool,
}

#[derive(Default)]
pub struct Children {
    ended: Arc<Ended>,
    /// The latest wait for a child's end. The children that ran beside that child are off the critical path.
    joined: (u64, u64),
    /// The latest children that have woken the work before their ends.
    followed: VecDeque<Serial>,
}

impl Children {
    pub fn for_child(&self) -> Weak<Ended> {
        Arc::downgrade(&self.ended)
    }

    pub fn is_full(&self) -> bool {
        self.ended.lock().len() > MOST_ENDED
    }

    /// When the latest child to end by `until` did so. An event may be applied some time after it came, and children on
    /// other threads may have ended meanwhile.
    pub fn last_end(&self, until: u64) -> Option<u64> {
        self.ended.lock().iter().map(|it| it.wake.at).filter(|&at| at <= until).max()
    }

    /// Removes the children that ended during a wait that was for one of them. The last to end is last.
    pub fn join(&mut self, from: u64, until: u64) -> Vec<Arc<Wake>> {
        let mut ended = self.ended.lock();
        let during = ended.extract_if(.., |it| (from..=until).contains(&it.wake.at));
        let mut during: Vec<_> = during.map(|it| it.wake).collect();
        during.sort_by_key(|it| it.at);
        if !during.is_empty() {
            for child in ended.iter_mut() {
                child.may_stand_alone &= !ran_during(&child.wake, self.joined);
            }
            self.joined = (from, until);
        }
        during
    }

    /// The work's critical path has some of this child's time, so the child does not stand alone.
    pub fn note_followed(&mut self, child: Serial) {
        if self.followed.back() != Some(&child) {
            self.followed.drain(..self.followed.len().saturating_sub(2 * MOST_ENDED));
            self.followed.push_back(child);
        }
    }

    /// Removes all that have ended, and returns those that stand alone.
    pub fn take_unawaited(&mut self) -> Vec<Arc<Wake>> {
        let ended = std::mem::take(&mut *self.ended.lock());
        let is_alone = |it: &Child| {
            it.may_stand_alone
                && !ran_during(&it.wake, self.joined)
                && !self.followed.contains(&it.wake.work.serial)
        };
        ended.into_iter().filter(is_alone).map(|it| it.wake).collect()
    }
}

fn ran_during(child: &Wake, (from, until): (u64, u64)) -> bool {
    child.work.began < until && child.at >= from
}
