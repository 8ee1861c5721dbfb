//! A partition's contention while it is being recorded, when a holder's name or tag may still be unknown.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use yrs_model::{Blame, Contention, Participant, StackTrace, Tally, Text};

use crate::Labels;

/// Past this many raw rows, they are settled, if need be without waiting for names and tags.
const MOST_RAW: usize = 256;

/// A thread that made another wait, as it was when it released the lock.
#[derive(Clone, Debug, Default)]
pub struct Holder {
    /// Filled in by another thread if the holder is not being recorded. `None` for many brief holders summed.
    pub thread_name: Option<Arc<OnceLock<Text>>>,
    pub native_id: Option<u64>,
    pub labels: Labels,
    pub stack_trace: Option<Arc<StackTrace>>,
}

impl Holder {
    fn key(&self) -> impl Hash + Eq {
        (self.thread_name.as_ref().map(Arc::as_ptr), self.labels.key(), &self.stack_trace)
    }

    fn is_settled(&self) -> bool {
        self.thread_name.as_ref().is_none_or(|name| name.get().is_some())
            && self.labels.awaited_request().is_none()
    }

    /// The same holder without its captures, which tell requests apart. `None` while its route may still come.
    pub(super) fn with_tag_only(&self) -> Option<Self> {
        let labels = Labels { tag: self.labels.effective_tag().cloned(), capture: None };
        self.labels.awaited_request().is_none().then(|| Self { labels, ..self.clone() })
    }

    pub(super) fn participant(&self) -> Participant {
        Participant {
            thread_name: self.thread_name.as_ref().and_then(|it| it.get()).cloned(),
            tag: self.labels.effective_tag().cloned(),
            stack_trace: self.stack_trace.clone(),
        }
    }
}

impl PartialEq for Holder {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Holder {}

impl Hash for Holder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// What part of a wait is blamed on. Only a wait for the GIL or a lock has a waiter or a holder.
pub type RawBlame = Blame<Arc<Holder>>;

fn settled(RawBlame { cause, waiter, holder }: &RawBlame) -> Blame {
    let holder = holder.as_deref().map(Holder::participant);
    Blame { cause: *cause, waiter: waiter.clone(), holder }
}

#[derive(Default)]
pub struct Blames {
    raw: FxHashMap<RawBlame, Tally>,
    settled: Contention,
}

impl Blames {
    pub fn add(&mut self, blame: RawBlame, tally: Tally) {
        *self.raw.entry(blame).or_default() += tally;
        if self.raw.len() > MOST_RAW {
            self.settle(|holder| holder.is_settled());
            if self.raw.len() > MOST_RAW / 2 {
                self.settle(|_| true);
            }
        }
    }

    /// Moves time to `blame` from the same row without a holder, unless a reading has already taken it.
    pub fn find_holder(&mut self, blame: RawBlame, tally: Tally) {
        let without_holder = Blame { holder: None, ..blame.clone() };
        let Entry::Occupied(mut unblamed) = self.raw.entry(without_holder) else { return };
        let time = tally.time.min(unblamed.get().time);
        unblamed.get_mut().time -= time;
        if unblamed.get().time == 0 {
            unblamed.remove();
        }
        self.add(blame, Tally { time, ..tally });
    }

    pub fn add_all(&mut self, other: Self) {
        for (blame, tally) in other.raw {
            self.add(blame, tally);
        }
        self.settled.add_all(&other.settled);
        self.settled.fold_if_due();
    }

    fn settle(&mut self, is_due: impl Fn(&Holder) -> bool) {
        let due = self.raw.extract_if(|blame, _| blame.holder.as_deref().is_none_or(&is_due));
        for (blame, tally) in due {
            self.settled.add(settled(&blame), tally);
        }
        self.settled.fold_if_due();
    }

    pub fn read(&self) -> Contention {
        let mut contention = self.settled.clone();
        for (blame, &tally) in &self.raw {
            contention.add(settled(blame), tally);
        }
        contention
    }
}
