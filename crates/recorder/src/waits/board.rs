//! Every thread's waits, so that one that lets go of something can take the blame for them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use yrs_model::{Cause, Spot};

use super::intervals::Intervals;
use super::seat::{Outcome, PresentWait, Seat};
use super::turns::is_users;
use crate::{Holder, Timed};

pub type SeatId = usize;

#[derive(Default)]
pub struct Board {
    seats: Slab<Seat>,
    /// By the address of what they are blocked on.
    blocked: FxHashMap<usize, Vec<SeatId>>,
}

impl Board {
    pub fn add_seat(&mut self) -> SeatId {
        self.seats.insert(Seat::default())
    }

    pub fn remove_seat(&mut self, seat: SeatId) {
        self.unblock(seat);
        self.seats.remove(seat);
    }

    /// The thread enters a blocking call, on what has this address.
    pub fn begin(
        &mut self,
        seat: SeatId,
        (cause, address): (Cause, usize),
        waiter: impl FnOnce() -> Option<Arc<Spot>>,
        now: u64,
    ) {
        self.unblock(seat);
        self.seats[seat].end_presumed(now);
        self.seats[seat].begin((cause, address), waiter, now);
        self.blocked.entry(address).or_default().push(seat);
    }

    /// The thread has been found blocked `on` something, or not to be. A wait that is being timed stays.
    pub fn presume(
        &mut self,
        seat: SeatId,
        on: Option<(Cause, usize)>,
        waiter: Option<Arc<Spot>>,
        now: u64,
    ) {
        if self.present_wait(seat, now).is_none_or(|wait| wait.is_presumed) {
            self.close(seat, now);
            let Some(on) = on else { return };
            self.begin(seat, on, || waiter, now);
            self.seats[seat].mark_presumed();
        }
    }

    pub fn present_wait(&self, seat: SeatId, now: u64) -> Option<PresentWait> {
        self.seats[seat].present_wait(now)
    }

    pub fn note_lateness(&mut self, seat: SeatId, time: u64) {
        self.seats[seat].note_lateness(time);
    }

    pub fn end(&mut self, seat: SeatId, outcome: Outcome, now: u64) {
        self.unblock(seat);
        self.seats[seat].end(outcome, now);
    }

    /// The thread is running, whatever it last seemed to be waiting for.
    pub fn close(&mut self, seat: SeatId, now: u64) {
        self.unblock(seat);
        self.seats[seat].end_presumed(now);
        self.seats[seat].close();
    }

    fn unblock(&mut self, seat: SeatId) {
        let Some(address) = self.seats[seat].wait.as_ref().and_then(|it| it.address) else {
            return;
        };
        let others = self.blocked.entry(address).or_default();
        others.retain(|&other| other != seat);
        if others.is_empty() {
            self.blocked.remove(&address);
        }
    }

    pub fn is_awaited(&self, address: usize) -> bool {
        self.blocked.contains_key(&address)
    }

    /// The thread lets go of what has this address. Whoever is blocked on it has waited for this
    /// thread, or for those whose locks this one was waiting for meanwhile.
    pub fn release(&mut self, seat: SeatId, address: usize, holder: &Arc<Holder>, now: u64) {
        for &waiting in self.blocked.get(&address).into_iter().flatten() {
            let Some((releaser, waiter)) =
                (seat != waiting).then(|| self.seats.get2_mut(seat, waiting)).flatten()
            else {
                continue;
            };
            let since =
                waiter.wait.as_ref().filter(|it| it.cause == Cause::Lock).map(|it| it.since);
            // The user's function keeps the blame for a job that it awaits, and for the time before its
            // thread had work.
            let turns = releaser.turns.after(since.unwrap_or(u64::MAX));
            for turn in turns.filter(|turn| turn.is_users || !is_users(&holder.spot)) {
                waiter.blame(holder, turn.from);
                waiter.blame(&turn.holder, turn.until);
            }
            waiter.blame(holder, now);
            waiter.note_waking(now);
        }
        // Of several that are only presumed to wait, it is not known which one wakes.
        if let Some(&[only]) = self.blocked.get(&address).map(|it| &it[..])
            && self.present_wait(only, now).is_some_and(|wait| wait.is_presumed)
        {
            self.close(only, now);
        }
    }

    pub fn last_holder(&self, seat: SeatId) -> Option<u64> {
        self.seats[seat].last_holder()
    }

    pub fn intervals(&mut self, seat: SeatId) -> &mut Intervals {
        &mut self.seats[seat].intervals
    }

    pub fn take(&mut self, seat: SeatId, now: u64) -> Timed {
        self.seats[seat].take(now)
    }
}
