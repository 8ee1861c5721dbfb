//! The standing thread, which waits for a ring. It never needs the GIL.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use yrs_system::clock::Instant;
use yrs_system::linux::doorbell;
use yrs_system::standing::{self, Dormancy};
use yrs_system::{descriptors, memory, threads};

use super::conversation;
use super::helpers::Helpers;
use super::visits::Visits;
use super::wire::Ring;
use crate::hook::cpython::panics::contain;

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
    /// The thread that the process began with has ended. Ours must not keep the process alive.
    is_orphaned: bool,
}

#[derive(Default)]
pub struct Porter {
    /// Waiting for one of parking_lot's would end the thread's dormancy.
    orders: std::sync::Mutex<Orders>,
    /// The kernel's id of the thread that is on duty, or zero.
    thread: AtomicU32,
    helpers: Helpers,
    /// A client rings again if it must wait. A second helper would be left waiting for a request.
    being_answered: Mutex<FxHashSet<u64>>,
    pub visits: Visits,
}

impl Porter {
    fn orders(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stay(&self) -> Stay {
        self.orders().stay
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

    pub fn note_orphaned(&'static self) {
        self.change(|orders| orders.is_orphaned = true);
    }

    fn change(&'static self, change: impl FnOnce(&mut Orders)) -> bool {
        let mut orders = self.orders();
        change(&mut orders);
        // It stays to see its guests out.
        let has_duties = orders.stay != Stay::Away || !self.visits.is_empty();
        if has_duties && orders.rests == 0 && !orders.is_running {
            let thread = standing::start(doorbell::THREAD_NAME, |it| self.stand_by(it));
            orders.is_running = thread.inspect(|&id| self.thread.store(id, SeqCst)).is_some();
        }
        let is_there = orders.stay != Stay::Away && (orders.is_running || orders.rests > 0);
        drop(orders);
        self.wake();
        is_there
    }

    fn wake(&self) {
        let _ = doorbell::ring(std::process::id(), self.thread.load(SeqCst), NOBODY);
    }

    fn stand_by(&'static self, dormancy: &mut Dormancy) {
        let mut last_wanted = Instant::now();
        while let Some(nap) = self.next_nap(last_wanted) {
            let ring = doorbell::wait(nap).filter(|&number| number != NOBODY);
            if ring.is_some() || !self.visits.is_empty() {
                let serve = || {
                    ring.inspect(|&number| self.answer(number));
                    self.visits.tend(&self.helpers);
                };
                dormancy.end_for(|| contain(serve));
                last_wanted = Instant::now();
            }
        }
    }

    /// `None` if it is to leave.
    fn next_nap(&self, last_wanted: Instant) -> Option<Duration> {
        let (mut orders, has_guests) = (self.orders(), !self.visits.is_empty());
        if orders.stay == Stay::ForAWhile && last_wanted.elapsed() > LINGER
            || orders.is_orphaned && threads::are_all_ours()
        {
            orders.stay = Stay::Away;
        }
        if orders.stay == Stay::Away {
            self.visits.end_all();
        }
        orders.is_running = orders.rests == 0 && (orders.stay != Stay::Away || has_guests);
        if !orders.is_running {
            self.thread.store(0, SeqCst);
        }
        orders.is_running.then_some(match orders.stay {
            _ if orders.is_orphaned => ROUND / 10,
            Stay::ForGood if !has_guests => Duration::MAX,
            _ => ROUND,
        })
    }

    fn answer(&'static self, number: u64) {
        if self.stay() == Stay::Away || !self.being_answered.lock().insert(number) {
            return;
        }
        let converse = move || {
            memory::adopt_thread();
            let ring = Ring::from_number(number);
            contain(|| drop(descriptors::apart(|| conversation::answer(ring, &self.visits))));
            self.being_answered.lock().remove(&number);
            self.wake();
        };
        // A process that can start no thread is still answered for, one client at a time.
        match self.helpers.start(converse) {
            true => {}
            false if self.helpers.are_idle() => converse(),
            false => _ = self.being_answered.lock().remove(&number),
        }
    }

    pub fn say_farewell(&self) {
        for client in self.visits.clients() {
            let _ = descriptors::apart(|| conversation::say_farewell(client, &self.visits));
        }
    }
}
