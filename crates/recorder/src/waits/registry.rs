//! Every thread's waits, so that a thread that releases a lock can be blamed for the waits on it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;
use yrs_model::{Cause, StackTrace};

use super::intervals::Intervals;
use super::wait_state::{Outcome, PresentWait, WaitState, in_user_code};
use crate::{Holder, Timed};

pub type WaitStateId = usize;

#[derive(Default)]
pub struct WaitRegistry {
    states: Slab<WaitState>,
    /// The blocked threads, by the address that they are blocked on.
    blocked: FxHashMap<usize, SmallVec<[WaitStateId; 2]>>,
}

impl WaitRegistry {
    pub fn add_wait_state(&mut self) -> WaitStateId {
        self.states.insert(WaitState::default())
    }

    pub fn remove_wait_state(&mut self, state: WaitStateId) {
        self.unblock(state);
        self.states.remove(state);
    }

    /// The thread enters a blocking call on the object at `address`.
    pub fn begin(
        &mut self,
        state: WaitStateId,
        (cause, address): (Cause, usize),
        waiter: impl FnOnce() -> Option<Arc<StackTrace>>,
        now: u64,
    ) {
        self.unblock(state);
        self.states[state].end_presumed(now);
        self.states[state].begin((cause, address), waiter, now);
        self.blocked.entry(address).or_default().push(state);
    }

    /// The thread has been found blocked `on` something, or with `None` not blocked. A timed wait is kept.
    pub fn presume(
        &mut self,
        state: WaitStateId,
        on: Option<(Cause, usize)>,
        waiter: Option<Arc<StackTrace>>,
        now: u64,
    ) {
        if self.present_wait(state, now).is_none_or(|wait| wait.is_presumed) {
            self.close(state, now);
            let Some(on) = on else { return };
            self.begin(state, on, || waiter, now);
            self.states[state].mark_presumed();
        }
    }

    pub fn present_wait(&self, state: WaitStateId, now: u64) -> Option<PresentWait> {
        self.states[state].present_wait(now)
    }

    pub fn note_lateness(&mut self, state: WaitStateId, time: u64) {
        self.states[state].note_lateness(time);
    }

    pub fn end(&mut self, state: WaitStateId, outcome: Outcome, now: u64) {
        self.unblock(state);
        self.states[state].end(outcome, now);
    }

    /// The thread is running, whatever it last seemed to be waiting for.
    pub fn close(&mut self, state: WaitStateId, now: u64) {
        self.unblock(state);
        self.states[state].end_presumed(now);
        self.states[state].close();
    }

    fn unblock(&mut self, state: WaitStateId) {
        let wait = self.states[state].wait.as_ref();
        let Some(address) = wait.and_then(|it| it.address) else { return };
        let Entry::Occupied(mut others) = self.blocked.entry(address) else { return };
        others.get_mut().retain(|other| *other != state);
        if others.get().is_empty() {
            others.remove();
        }
    }

    pub fn is_awaited(&self, address: usize) -> bool {
        self.blocked.contains_key(&address)
    }

    /// The thread releases the object at `address`. The waits on it are blamed on this thread, except that
    /// any time in which this thread itself waited for a lock is blamed on that lock's holder.
    pub fn release(&mut self, state: WaitStateId, address: usize, holder: &Arc<Holder>, now: u64) {
        for &waiting in self.blocked.get(&address).into_iter().flatten() {
            if waiting == state {
                continue;
            }
            let Some((releaser, waiter)) = self.states.get2_mut(state, waiting) else { continue };
            let since =
                waiter.wait.as_ref().filter(|it| it.cause == Cause::Lock).map(|it| it.since);
            // The user's function keeps the blame for a job that it awaits, and for the time before its
            // thread had work.
            let history = releaser.history.after(since.unwrap_or(u64::MAX));
            for blamed in
                history.filter(|blamed| blamed.in_user_code || !in_user_code(&holder.stack_trace))
            {
                waiter.blame(holder, blamed.from);
                waiter.blame(&blamed.holder, blamed.until);
            }
            waiter.blame(holder, now);
            waiter.note_waking(now);
        }
        // If several threads are only presumed to wait, it is not known which one wakes.
        if let Some(&[only]) = self.blocked.get(&address).map(|it| &it[..])
            && self.present_wait(only, now).is_some_and(|wait| wait.is_presumed)
        {
            self.close(only, now);
        }
    }

    pub fn last_holder(&self, state: WaitStateId) -> Option<u64> {
        self.states[state].last_holder()
    }

    pub fn intervals(&mut self, state: WaitStateId) -> &mut Intervals {
        &mut self.states[state].intervals
    }

    pub fn take(&mut self, state: WaitStateId, now: u64) -> Timed {
        self.states[state].take(now)
    }
}
