//! Carries each [`Waker`] to its waiter, which may be on another thread. Objects are known by their addresses.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::wake::Serial;
use super::{Generations, Waker};

/// How many callbacks' schedulers are remembered.
const LEAST_SCHEDULED: usize = 16_384;
const MOST_IO_CALLBACKS: usize = 1024;

/// The addresses of a callback's code and of its first argument. A method written in C has zero for code.
pub type Callback = (usize, usize);

struct Waiter {
    work: Serial,
    demand: Demand,
    waker: Option<Waker>,
    /// At most so many wait ahead of it, seen or not.
    ahead: usize,
}

/// What waiters need to be told by the work that wakes them.
#[derive(Clone, Copy)]
pub struct Demand {
    /// Its history from this time on.
    pub since: u64,
    /// When the wait began, which may be later. `None` if nobody is known to be waiting.
    pub began: Option<u64>,
    /// Who it is, since it is releasing a lock.
    pub is_for_lock: bool,
}

/// Which of an object's waiters are woken.
#[derive(Clone, Copy)]
pub enum Woken {
    /// This many of those that have not been woken yet, in the order that they came.
    Next(usize),
    /// Any one of them may get the lock, and the others wait on. So each keeps the latest waker.
    Contenders,
}

impl Demand {
    pub fn since(since: u64) -> Self {
        Self { since, began: None, is_for_lock: false }
    }
}

impl Woken {
    pub const ALL: Self = Self::Next(usize::MAX);

    fn among(self, waiters: &mut VecDeque<Waiter>) -> impl Iterator<Item = &mut Waiter> {
        let (count, is_again) = match self {
            Self::Next(count) => (count, false),
            Self::Contenders => (usize::MAX, true),
        };
        waiters.iter_mut().filter(move |it| is_again || it.waker.is_none()).take(count)
    }
}

#[derive(Default)]
pub struct Wakeups {
    /// By the object that they wait on, in the order that they came.
    waiters: Mutex<FxHashMap<usize, VecDeque<Waiter>>>,
    /// Who scheduled each callback.
    scheduled: Mutex<Generations<Callback, Waker>>,
    /// The code of the callbacks that have been registered for a descriptor, as in a [`Callback`].
    io_callbacks: Mutex<FxHashSet<usize>>,
}

/// A work's place among an object's waiters, which it gives up as this is dropped.
pub struct Interest {
    wakeups: Arc<Wakeups>,
    object: usize,
    work: Serial,
}

impl Wakeups {
    /// `ahead` is how many are waiting already, if the object tells that.
    pub fn wait_on(
        self: &Arc<Self>,
        object: usize,
        work: Serial,
        demand: Demand,
        ahead: Option<usize>,
    ) -> Interest {
        let waiter = Waiter { work, demand, waker: None, ahead: ahead.unwrap_or(usize::MAX) };
        self.waiters.lock().entry(object).or_default().push_back(waiter);
        Interest { wakeups: self.clone(), object, work }
    }

    /// The first `count` of an object's `all` waiters are about to be woken. Returns how many of those are known here. The
    /// others may have begun to wait before recording did.
    pub fn advance_queue(&self, object: usize, count: usize, all: usize) -> usize {
        let mut waiters = self.waiters.lock();
        let known = waiters.get_mut(&object).into_iter().flatten().filter(|it| it.waker.is_none());
        let mut woken = 0;
        for (behind, waiter) in known.rev().enumerate() {
            // Some of those ahead may have timed out.
            let ahead = waiter.ahead.min(all.saturating_sub(behind + 1));
            woken += usize::from(ahead < count);
            waiter.ahead = ahead.saturating_sub(count);
        }
        woken.min(count)
    }

    /// `None` if nobody is waiting.
    pub fn demand(&self, object: usize, woken: Woken) -> Option<Demand> {
        let mut waiters = self.waiters.lock();
        let next = woken.among(waiters.get_mut(&object)?);
        next.map(|it| it.demand).reduce(|first, other| Demand {
            since: first.since.min(other.since),
            began: first.began.min(other.began),
            is_for_lock: first.is_for_lock | other.is_for_lock,
        })
    }

    pub fn wake(&self, object: usize, woken: Woken, waker: &Waker) {
        let mut waiters = self.waiters.lock();
        for waiter in waiters.get_mut(&object).into_iter().flat_map(|it| woken.among(it)) {
            waiter.waker = Some(waker.clone());
        }
    }

    pub fn schedule(&self, callback: Callback, waker: Waker) {
        let bytes = waker.heap_bytes();
        self.scheduled.lock().insert(callback, waker, bytes, LEAST_SCHEDULED);
    }

    /// Who last scheduled the first of these that anybody did since a wait `began`. Work is remembered, since it may have scheduled the same
    /// callback several times. A timer or the network has no time by which it could be told to be stale, so it is forgotten.
    pub fn scheduler(
        &self,
        callbacks: impl Iterator<Item = Callback>,
        began: u64,
    ) -> Option<(Callback, Waker)> {
        let mut scheduled = self.scheduled.lock();
        let find = |callback| {
            let waker = scheduled.get(&callback)?.clone();
            if matches!(waker, Waker::Timer | Waker::Network) {
                scheduled.remove(&callback);
            }
            Some((callback, waker))
        };
        callbacks.filter_map(find).find(|it| !it.1.is_before(began))
    }

    pub fn add_io_callback(&self, code: usize) {
        let mut known = self.io_callbacks.lock();
        if known.len() < MOST_IO_CALLBACKS {
            known.insert(code);
        }
    }

    pub fn is_io_callback(&self, code: usize) -> bool {
        self.io_callbacks.lock().contains(&code)
    }

    pub fn heap_bytes(&self) -> usize {
        let waiters: usize = self.waiters.lock().values().map(VecDeque::capacity).sum();
        self.scheduled.lock().heap_bytes() + waiters * size_of::<Waiter>()
    }
}

impl Interest {
    pub fn is_in(&self, object: usize) -> bool {
        self.object == object
    }

    /// Ends the wait, and says what woke it.
    pub fn end(mut self) -> Option<Waker> {
        self.leave()
    }

    fn leave(&mut self) -> Option<Waker> {
        let work = Some(std::mem::take(&mut self.work)).filter(|&it| it != 0)?;
        let mut waiters = self.wakeups.waiters.lock();
        let Entry::Occupied(mut queue) = waiters.entry(self.object) else { return None };
        let at = queue.get().iter().position(|it| it.work == work)?;
        let waiter = queue.get_mut().remove(at)?;
        if queue.get().is_empty() {
            queue.remove();
        }
        waiter.waker
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.leave();
    }
}
