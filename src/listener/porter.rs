//! The standing thread, which waits for a ring. It never needs the GIL, and opens nothing.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::conversation;
use super::helpers::{self, Helpers};
use super::visits::Visits;
use super::wire::Ring;
use crate::hook::cpython::panics::contain;
use crate::memory;
use crate::system::linux::doorbell;
use crate::system::{streams, threads};

/// How often it looks for clients that have gone.
const ROUND: Duration = Duration::from_millis(100);
/// One that nobody in the process asked for leaves once it has been left alone for this long.
const LINGER: Duration = Duration::from_secs(10);
/// A ring that only wakes it.
const NOBODY: u64 = 0;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stay {
    #[default]
    Away,
    ForAWhile,
    ForGood,
}

#[derive(Default)]
struct Orders {
    stay: Stay,
    /// How many threads need it to be away for a moment.
    rests: u32,
    is_running: bool,
}

#[derive(Default)]
pub struct Porter {
    orders: Mutex<Orders>,
    /// The kernel's id of the thread that is on duty, or zero.
    thread: AtomicU32,
    helpers: Helpers,
    /// A client rings again if it must wait. A second helper would be left waiting for a request.
    being_answered: Mutex<FxHashSet<u64>>,
    pub visits: Visits,
}

impl Porter {
    pub fn stay(&self) -> Stay {
        self.orders.lock().stay
    }

    /// Says whether it is then on duty, or will be after a rest.
    pub fn set_stay(&'static self, stay: Stay) -> bool {
        self.change(|orders| orders.stay = stay)
    }

    /// Leaves the process without any thread of ours until [`Self::resume`], unless a helper is held up.
    pub fn rest(&'static self) {
        let thread = self.thread.load(SeqCst);
        self.change(|orders| orders.rests += 1);
        threads::wait_until_gone(thread);
        self.helpers.wait_until_gone();
    }

    pub fn resume(&'static self) {
        self.change(|orders| orders.rests = orders.rests.saturating_sub(1));
    }

    fn change(&'static self, change: impl FnOnce(&mut Orders)) -> bool {
        let mut orders = self.orders.lock();
        change(&mut orders);
        // It stays to see its guests out.
        let has_duties = orders.stay != Stay::Away || !self.visits.is_empty();
        let starts = has_duties && orders.rests == 0 && !orders.is_running;
        if starts {
            let start = || helpers::builder(doorbell::THREAD_NAME)?.spawn(|| self.stand_by()).ok();
            orders.is_running = threads::without_signals(start).is_some();
        }
        let (is_running, is_there) = (
            orders.is_running,
            orders.stay != Stay::Away && (orders.is_running || orders.rests > 0),
        );
        drop(orders);
        // The C library aborts if the program has taken all the memory by the time that it runs.
        helpers::wait_until(Duration::from_secs(1), || {
            !(starts && is_running)
                || self.thread.load(SeqCst) != 0
                || !self.orders.lock().is_running
        });
        self.wake();
        is_there
    }

    fn wake(&self) {
        let _ = doorbell::ring(std::process::id(), self.thread.load(SeqCst), NOBODY);
    }

    fn stand_by(&'static self) {
        self.thread.store(threads::id(), SeqCst);
        let mut last_wanted = Instant::now();
        while let Some(nap) = self.next_nap(last_wanted) {
            let ring = doorbell::wait(nap).filter(|&number| number != NOBODY);
            contain(|| {
                ring.inspect(|&number| self.answer(number));
                self.visits.tend(&self.helpers);
            });
            if ring.is_some() || !self.visits.is_empty() {
                last_wanted = Instant::now();
            }
        }
    }

    /// `None` if it is to leave.
    fn next_nap(&self, last_wanted: Instant) -> Option<Duration> {
        let (mut orders, has_guests) = (self.orders.lock(), !self.visits.is_empty());
        if orders.stay == Stay::ForAWhile && last_wanted.elapsed() > LINGER {
            orders.stay = Stay::Away;
        }
        if orders.stay == Stay::Away {
            self.visits.end_all();
        }
        orders.is_running = orders.rests == 0 && (orders.stay != Stay::Away || has_guests);
        if !orders.is_running {
            self.thread.store(0, SeqCst);
        }
        let has_nothing_due = orders.stay == Stay::ForGood && !has_guests;
        orders.is_running.then_some(if has_nothing_due { Duration::MAX } else { ROUND })
    }

    fn answer(&'static self, number: u64) {
        if self.stay() == Stay::Away || !self.being_answered.lock().insert(number) {
            return;
        }
        let is_started = self.helpers.start(move || {
            memory::wait_rather_than_fail();
            streams::keep_only([]);
            contain(|| drop(conversation::answer(Ring::from_number(number), &self.visits)));
            self.being_answered.lock().remove(&number);
            self.wake();
        });
        if !is_started {
            self.being_answered.lock().remove(&number);
        }
    }

    pub fn say_farewell(&self) {
        for client in self.visits.clients() {
            helpers::apart(|| conversation::say_farewell(client, &self.visits));
        }
    }
}
