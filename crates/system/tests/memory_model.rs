//! Has loom try the biased lock in every order that a processor such as ARM allows. Its cell fails a test if two threads
//! use the value and neither use is ordered before the other.

#[allow(dead_code)]
#[path = "../src/alert.rs"]
mod alert;
#[allow(dead_code)]
#[path = "../src/biased_lock.rs"]
mod biased_lock;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, Ordering, fence};

    loom::lazy_static! {
        pub static ref ALERTS: loom::sync::atomic::AtomicU8 = 0.into();
        pub static ref HAS_BARRIER: std::sync::atomic::AtomicBool = true.into();
    }

    /// The barrier on every thread is a full fence at both ends. Without one, this end is nothing.
    pub fn light_fence() {
        if HAS_BARRIER.load(Ordering::Relaxed) {
            fence(Ordering::SeqCst);
        }
    }
}

use alert::Alert;
use biased_lock::BiasedLock;
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use sync::{HAS_BARRIER, Ordering, fence};

#[derive(Default)]
struct Counter {
    lock: BiasedLock,
    value: UnsafeCell<u32>,
}

fn wait_until(is_done: &dyn Fn() -> bool) {
    while !is_done() {
        thread::yield_now();
    }
}

impl Counter {
    fn add_one(&self) {
        // SAFETY: loom checks that nobody else is using it.
        self.value.with_mut(|it| unsafe { *it += 1 });
    }

    fn add_as_owner(&self) {
        if !self.lock.take_as_owner() {
            self.lock.give_way(wait_until);
        }
        self.add_one();
        self.lock.release();
    }

    fn add_as_reader(&self) {
        let reader = self.lock.announce_reader().expect("the only one");
        wait_until(&|| reader.may_enter());
        self.add_one();
    }

    fn add_if_free(&self) {
        if self.lock.try_take() {
            self.add_one();
            self.lock.release();
        }
    }
}

/// One thread runs `twice` twice, while another runs `once`.
fn race(prepare: fn(), twice: fn(&Counter), once: fn(&Counter)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(move || {
        // First uses of loom's statics are ordered, which would hide a missing fence.
        let _ = (Alert::is_any_raised(), &*HAS_BARRIER);
        prepare();
        let counter = Arc::new(Counter::default());
        let theirs = counter.clone();
        let other = thread::spawn(move || once(&theirs));
        (0..2).for_each(|_| twice(&counter));
        other.join().unwrap();
    });
}

fn read_with_barrier(counter: &Counter) {
    Alert::DetachedReader.raise();
    fence(Ordering::SeqCst);
    counter.add_as_reader();
    Alert::DetachedReader.lower();
}

#[test]
fn a_reader_that_comes_and_goes_never_meets_the_owner() {
    race(|| {}, Counter::add_as_owner, read_with_barrier);
    race(|| {}, read_with_barrier, Counter::add_as_owner);
}

#[test]
fn without_a_barrier_an_alert_that_stays_up_does_as_well() {
    let prepare = || {
        HAS_BARRIER.store(false, Ordering::Relaxed);
        Alert::DetachedReader.raise();
    };
    race(prepare, Counter::add_as_owner, Counter::add_as_reader);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn with_neither_they_would_meet() {
    race(|| HAS_BARRIER.store(false, Ordering::Relaxed), Counter::add_as_owner, read_with_barrier);
}

#[test]
fn as_a_spin_lock_it_keeps_any_two_apart() {
    race(|| {}, Counter::add_if_free, Counter::add_if_free);
}
