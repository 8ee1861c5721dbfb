//! Tells a recorder what its thread's wait state and the scheduler know of that thread's waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use yrs_model::Dropped;
use yrs_recorder::{Interval, Timed, WaitSource};
use yrs_system::clock::{count_preemptions, monotonic};
use yrs_system::scheduler;

use super::wait_state::RegisteredThread;

/// Whether anyone wants the causes of waiting, and whether the blocking calls are rebound to our wrappers.
pub static IS_WATCHING: AtomicBool = AtomicBool::new(false);
pub static IS_TIMING: AtomicBool = AtomicBool::new(false);

/// Since the waits began to be timed: what was booked as I/O, and may have been preemption.
pub static DOUBTFUL_IO_NS: AtomicU64 = AtomicU64::new(0);

pub struct ThreadWaitSource {
    waits: Arc<RegisteredThread>,
    other_blockings: Option<u64>,
    /// A reader on another thread found this thread blocked, which it may still be.
    was_blocked: bool,
    run_delay: Option<u64>,
    /// The thread's count of preemptions at the last reading. If it is unchanged, so is the run delay.
    preemptions: Option<u64>,
}

impl ThreadWaitSource {
    pub fn new(waits: Arc<RegisteredThread>) -> Self {
        Self {
            waits,
            other_blockings: None,
            was_blocked: false,
            run_delay: None,
            preemptions: None,
        }
    }
}

impl WaitSource for ThreadWaitSource {
    fn start_again(&mut self) {
        self.take_timed();
        self.take_intervals();
        self.has_blocked_otherwise();
        self.take_run_delay();
    }

    fn is_watching(&self) -> bool {
        IS_WATCHING.load(Relaxed)
    }

    fn is_timing(&self) -> bool {
        IS_TIMING.load(Relaxed)
    }

    fn has_timed(&self) -> bool {
        self.waits.has_timed()
    }

    fn take_timed(&mut self) -> Timed {
        self.waits.take_timed()
    }

    fn take_intervals(&mut self) -> (Vec<Interval>, Dropped) {
        self.waits.take_intervals()
    }

    fn has_blocked_otherwise(&mut self) -> bool {
        let (waits, is_own) = (&self.waits, self.waits.is_own());
        if !IS_TIMING.load(Relaxed) {
            return false;
        }
        let before_timed_wait = waits.blockings_before();
        let is_elsewhere = !is_own && before_timed_wait.is_none();
        if is_elsewhere && self.was_blocked {
            return true;
        }
        let all = before_timed_wait.or_else(|| {
            if is_own {
                waits.blockings(monotonic())
            } else {
                scheduler::blockings(waits.native_id)
            }
        });
        let count = all.map(|all| all.wrapping_sub(waits.timed_blockings()));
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
        let thread = Some(self.waits.native_id).filter(|_| !self.waits.is_own());
        let now = scheduler::run_delay(thread);
        let before = std::mem::replace(&mut self.run_delay, now);
        // Only the thread itself can count its preemptions. What a reader misses is left for the next reading.
        let count = thread.is_none().then(count_preemptions).flatten();
        let earlier = count.and_then(|it| self.preemptions.replace(it));
        let delay = now.zip(before).map(|(now, before)| now.saturating_sub(before));
        delay.or((earlier == count).then_some(0))
    }

    fn note_uncertain_io(&mut self, time: u64) {
        DOUBTFUL_IO_NS.fetch_add(time, Relaxed);
    }
}
