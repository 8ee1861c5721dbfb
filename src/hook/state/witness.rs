//! Tells a recorder what its thread's seat and the scheduler know of that thread's waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use yrs_model::Dropped;
use yrs_recorder::{Interval, Timed, Witness};
use yrs_system::clock::{count_blockings, count_preemptions};
use yrs_system::scheduler;

use super::seat::Seat;

/// Whether anyone wants the causes of waiting, and whether the blocking calls are ours too.
pub static IS_WATCHING: AtomicBool = AtomicBool::new(false);
pub static IS_TIMING: AtomicBool = AtomicBool::new(false);

/// Since the waits began to be timed: what was booked as I/O, and may have been preemption.
pub static DOUBTFUL_IO_NS: AtomicU64 = AtomicU64::new(0);

pub struct SeatWitness {
    seat: Arc<Seat>,
    other_blockings: Option<u64>,
    /// Another thread found it blocked, which it may still be.
    was_blocked: bool,
    run_delay: Option<u64>,
    /// The thread's count of preemptions at the last reading. If it is unchanged, so is the run delay.
    preemptions: Option<u64>,
}

impl SeatWitness {
    pub fn new(seat: Arc<Seat>) -> Self {
        Self { seat, other_blockings: None, was_blocked: false, run_delay: None, preemptions: None }
    }
}

impl Witness for SeatWitness {
    fn start_again(&mut self) {
        self.take_timed();
        self.take_intervals();
        self.has_blocked_otherwise();
        self.take_run_delay();
    }

    fn is_watching(&self) -> bool {
        IS_WATCHING.load(Relaxed)
    }

    fn has_timed(&self) -> bool {
        self.seat.has_timed()
    }

    fn take_timed(&mut self) -> Timed {
        self.seat.take_timed()
    }

    fn take_intervals(&mut self) -> (Vec<Interval>, Dropped) {
        self.seat.take_intervals()
    }

    fn has_blocked_otherwise(&mut self) -> bool {
        let (seat, is_own) = (&self.seat, self.seat.is_own());
        if !IS_TIMING.load(Relaxed) {
            return false;
        }
        let before_timed_wait = seat.blockings_before();
        let is_elsewhere = !is_own && before_timed_wait.is_none();
        if is_elsewhere && self.was_blocked {
            return true;
        }
        let all = before_timed_wait.or_else(|| {
            if is_own { count_blockings() } else { scheduler::blockings(seat.native_id) }
        });
        let count = all.map(|all| all.wrapping_sub(seat.timed_blockings()));
        let before = std::mem::replace(&mut self.other_blockings, count);
        let has_blocked = self.was_blocked || count.is_none() || count != before;
        self.was_blocked = has_blocked && is_elsewhere;
        has_blocked
    }

    fn take_run_delay(&mut self) -> Option<u64> {
        if !IS_TIMING.load(Relaxed) {
            self.run_delay = None;
            return Some(0);
        }
        let thread = Some(self.seat.native_id).filter(|_| !self.seat.is_own());
        let now = scheduler::run_delay(thread);
        let before = std::mem::replace(&mut self.run_delay, now);
        // Only the thread itself can ask. Whatever another cannot learn stays for its next gap.
        let count = thread.is_none().then(count_preemptions).flatten();
        let earlier = count.and_then(|it| self.preemptions.replace(it));
        let delay = now.zip(before).map(|(now, before)| now.saturating_sub(before));
        delay.or((earlier == count).then_some(0))
    }

    fn note_doubt(&mut self, time: u64) {
        DOUBTFUL_IO_NS.fetch_add(time, Relaxed);
    }
}
