//! Starts, pauses and runs the background thread.
//!
//! To hand the thread work, even from a signal handler: record the work, call [`Background::wake`], and
//! only then read [`Background::presence`]. A thread that is alive then cannot end without seeing the work.

use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use yrs_system::descriptors::Table;
use yrs_system::threads::{self, Bare, Wakeup};

use super::dormancy::Dormancy;
use super::helpers::{self, Helpers, STACK_BYTES};
use super::service::{Service, services};
use super::switcher::Switcher;
use crate::hook::cpython::fork::Replaceable;
#[cfg(can_listen)]
use yrs_system::linux::wake_signal;

/// How long a fork waits for a save to end.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the thread checks that it is not all that keeps the process alive.
const ORPHAN_CHECK: Duration = Duration::from_millis(10);

// The parts of `Background::state`. They share a word so that a signal handler sees them agree.
const ALIVE: u32 = 1;
/// Something has changed since the thread last looked, so it may neither sleep nor end.
const WOKEN: u32 = 2;
/// The remaining bits count, in this unit, the threads that have asked for a pause.
const PAUSE: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Running,
    /// The thread has been asked to pause, and has yet to end.
    Stopping,
    /// The process must be single-threaded for a moment. Whoever asked for that restarts the thread.
    Paused,
    /// The thread is not needed, could not be started, or has ended because it was the last one.
    Gone,
}

#[derive(Default)]
pub struct Background {
    state: AtomicU32,
    /// The kernel's id of the thread.
    thread: AtomicU32,
    wakeup: Wakeup,
    /// The thread's id again, while it sleeps waiting for the wake signal instead of on `wakeup`. It is
    /// zero once the thread has ended, since the signal would kill a thread that is given the id later.
    listening_thread: AtomicU32,
    /// The process's main thread has ended, and ours must not keep the process alive.
    pub(super) is_orphaned: AtomicBool,
    /// See [`Self::outlast_exit`].
    is_permanent: AtomicBool,
    pub helpers: Helpers,
    pub switcher: Switcher,
}

pub(super) static BACKGROUND: Replaceable<Background> = Replaceable::empty();

/// A service must have been registered. Signal-safe.
pub fn background() -> &'static Background {
    BACKGROUND.get().expect("made when the first service is registered")
}

fn is_needed() -> bool {
    services().any(|it| it.needs_thread())
}

fn is_listening() -> bool {
    services().any(|it| it.is_listening())
}

fn name(is_listening: bool) -> &'static CStr {
    match is_listening {
        #[cfg(can_listen)]
        true => wake_signal::THREAD_NAME,
        _ => c"yrs",
    }
}

impl Background {
    /// Signal-safe.
    pub fn presence(&self) -> Presence {
        let state = self.state.load(SeqCst);
        match (state & ALIVE != 0, state >= PAUSE) {
            (true, false) => Presence::Running,
            (true, true) => Presence::Stopping,
            (false, true) => Presence::Paused,
            (false, false) => Presence::Gone,
        }
    }

    /// If the thread is alive after this, it calls every service again. Signal-safe.
    pub fn wake(&self) {
        self.state.fetch_or(WOKEN, SeqCst);
        self.wakeup.wake();
        #[cfg(can_listen)]
        if let thread @ 1.. = self.listening_thread.load(SeqCst) {
            let _ = wake_signal::send(std::process::id(), thread, 0);
        }
    }

    /// Starts, renames or ends the thread, as the services now need.
    pub fn update(&'static self) {
        self.wake();
        self.start_if_needed(0);
        let is_settled =
            || self.presence() != Presence::Running || self.listens() == is_listening();
        helpers::wait_until(helpers::TIMEOUT, is_settled);
    }

    /// Call from an exit function, which the C library runs on the last thread to end, if the main thread has
    /// ended. That thread's thread-locals are gone, so work needs ours again. Ours must then never end, or
    /// the library would start to exit a second time.
    pub fn outlast_exit(&'static self) {
        if self.is_orphaned.load(SeqCst) {
            self.is_permanent.store(true, SeqCst);
            self.update();
        }
    }

    fn listens(&self) -> bool {
        self.listening_thread.load(SeqCst) != 0
    }

    /// Leaves the process without any thread of ours until [`Self::resume`], unless one is stuck.
    pub(super) fn pause(&self) {
        self.state.fetch_add(PAUSE, SeqCst);
        self.wake();
        if helpers::wait_until(PAUSE_TIMEOUT, || self.presence() == Presence::Paused) {
            threads::wait_until_gone(self.thread.swap(0, SeqCst));
            self.helpers.wait_until_gone();
        }
    }

    pub(super) fn resume(&'static self) {
        self.start_if_needed(PAUSE);
        services().for_each(Service::after_pause);
    }

    /// `ended_pause` is `PAUSE` or zero. Ending the pause and starting are one atomic step, so that a signal
    /// handler never sees `Presence::Gone` in between.
    fn start_if_needed(&'static self, ended_pause: u32) {
        threads::without_signals(|| {
            let starts = |state: u32| (state - ended_pause) & !WOKEN == 0 && is_needed();
            let mut is_starting = false;
            let _ = self.state.fetch_update(SeqCst, SeqCst, |state| {
                is_starting = starts(state);
                Some(if is_starting { ALIVE } else { state - ended_pause })
            });
            if is_starting && self.start().is_none() {
                self.state.fetch_and(!ALIVE, SeqCst);
            }
        });
    }

    fn start(&'static self) -> Option<()> {
        let (mut dormancy, table, listens) = (Dormancy::new()?, Table::private(), is_listening());
        let thread = Bare::start(name(listens), STACK_BYTES, move || {
            let id = threads::id();
            self.thread.store(id, SeqCst);
            self.listening_thread.store(if listens { id } else { 0 }, SeqCst);
            self.run(&mut dormancy);
            let _ = self.listening_thread.compare_exchange(id, 0, SeqCst, SeqCst);
            // The last thread of a process runs its exit functions, so the table's thread must end first.
            drop(table);
        });
        thread.map(drop)
    }

    fn run(&self, dormancy: &mut Dormancy) {
        let mut request = None;
        loop {
            self.state.fetch_and(!WOKEN, SeqCst);
            let timeouts = services().map(|it| it.serve(dormancy, request));
            let mut delay = timeouts.min().unwrap_or(Duration::MAX);
            let is_orphaned = self.is_orphaned.load(SeqCst);
            if is_orphaned {
                delay = delay.min(ORPHAN_CHECK);
            }
            // The C library ends the process, and so has it saved, when the last thread ends.
            let is_done = (!is_needed() || is_orphaned && threads::are_all_ours())
                && !self.is_permanent.load(SeqCst);
            let may_pause = !services().any(|it| it.is_busy());
            let end = |state: u32| {
                let ends = state & WOKEN == 0 && (is_done || may_pause && state >= PAUSE);
                ends.then_some(state & !ALIVE)
            };
            if self.state.fetch_update(SeqCst, SeqCst, end).is_ok() {
                return;
            }
            request = self.sleep(delay);
        }
    }

    /// Returns the number that a client has sent, if a client woke the thread.
    fn sleep(&self, delay: Duration) -> Option<u64> {
        let listens = is_listening();
        if listens != self.listens() {
            threads::set_name(name(listens));
            self.listening_thread.store(if listens { threads::id() } else { 0 }, SeqCst);
        }
        if self.state.load(SeqCst) & WOKEN != 0 {
            return None;
        }
        #[cfg(can_listen)]
        if listens {
            // The kernel refuses our own signal if the user has too many queued, and a save must not wait.
            return wake_signal::wait(delay.min(Duration::from_secs(1))).filter(|&it| it != 0);
        }
        self.wakeup.wait(delay);
        None
    }
}
