//! Our one standing thread. It saves at intervals, when asked, and when the process is about to die.
//!
//! A Python signal handler would show in `signal.getsignal`, and would not run while the main thread
//! sits in C code. A thread that ran Python code could be made to run the program's finalizers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use crossbeam::atomic::AtomicCell;
use parking_lot::Mutex;
use yrs_system::clock::Instant;
use yrs_system::descriptors::{self, Table};
use yrs_system::signals::{Interrupted, Kind, Signal};
use yrs_system::standing::{self, Dormancy};
use yrs_system::threads::{self, Bell};
use yrs_system::{freezing, guarding, memory, processes, streams};

use super::ending::{self, Ending};
use super::plan::plan;
use super::results::Results;
use super::voice;
use crate::hook::cpython::Outsider;
use crate::hook::cpython::fork::Replaceable;

/// How often a thread that is waiting for ours looks up.
const GLANCE: Duration = Duration::from_micros(200);

type Job = Box<dyn FnOnce(&mut Results) + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// It has been asked to rest.
    Stopping,
    /// The process must have only one thread for a moment. Whoever asked will bring ours back.
    Resting,
    /// It could not be started, or has left because it was the last.
    Gone,
}

pub struct Watchdog {
    pid: u32,
    /// Only our own threads lock it, so none that has been stopped can be holding it.
    results: Mutex<Results>,
    state: AtomicCell<State>,
    thread: AtomicU32,
    bell: Bell,
    jobs: Mutex<Vec<Job>>,
    /// Lets our thread skip locking `jobs`: a contended lock allocates, which costs a 64 MB arena.
    has_jobs: AtomicBool,
    due: Mutex<Option<Instant>>,
    /// How many signals the kernel has spared the process, for being pid 1.
    spared: AtomicU32,
    wants_window: AtomicBool,
    /// The program has ended, and we are only finishing off.
    is_finishing: AtomicBool,
    has_finished: AtomicBool,
    /// The thread that the process began with has ended. Ours must not keep the process alive.
    is_orphaned: AtomicBool,
}

static WATCHDOG: Replaceable<Watchdog> = Replaceable::empty();

/// `None` in a process that is not being saved. Signal-safe.
pub fn watchdog() -> Option<&'static Watchdog> {
    WATCHDOG.get().filter(|it| it.pid == std::process::id() && !it.has_finished.load(SeqCst))
}

pub fn start(results: Results) {
    WATCHDOG.replace(Watchdog {
        pid: std::process::id(),
        results: Mutex::new(results),
        state: State::Resting.into(),
        thread: 0.into(),
        bell: Bell::default(),
        jobs: Mutex::default(),
        has_jobs: false.into(),
        due: Mutex::new(next_due()),
        spared: 0.into(),
        wants_window: false.into(),
        is_finishing: false.into(),
        has_finished: false.into(),
        is_orphaned: false.into(),
    });
    freezing::prepare(ending::hold_bystander);
    guarding::guard(on_signal);
    watchdog().into_iter().for_each(Watchdog::resume);
}

fn next_due() -> Option<Instant> {
    Some(Instant::now() + plan().every?)
}

fn on_signal(signal: Signal, interrupted: Interrupted) {
    let is_spared = processes::is_init() && signal.kind != Kind::Crash;
    let Some(watchdog) = watchdog() else {
        return if !is_spared {
            signal.die()
        };
    };
    if watchdog.is_finishing.load(SeqCst) && (is_spared || signal.kind == Kind::Other) {
        ending::hurry();
    } else if is_spared {
        // What follows may be SIGKILL, so this is the time to save.
        watchdog.spared.fetch_add(1, SeqCst);
        watchdog.wants_window.store(true, SeqCst);
        watchdog.bell.ring();
    } else {
        watchdog.on_fatal(signal, interrupted);
    }
}

/// C code has called `_exit`. Signal-safe, so the profile is saved only if our thread is there to do it.
pub fn on_immediate_exit(status: i32) {
    if let Some(watchdog) = watchdog().filter(|it| it.state.load() == State::Running) {
        Outsider::note_caller_stopped();
        Ending::Exit(status).begin();
        threads::without_signals(|| watchdog.hold(None));
    }
}

impl Watchdog {
    fn on_fatal(&'static self, signal: Signal, interrupted: Interrupted) {
        let (is_repeated, is_crash) = (Ending::current().is_some(), signal.kind == Kind::Crash);
        if is_crash {
            Outsider::note_caller_stopped();
        }
        Ending::Signal(signal).begin();
        match self.state.load() {
            // A thread that ran on from a crash would only crash again, this time uncaught.
            State::Running => self.hold((!is_crash).then_some(interrupted)),
            // Our thread is back in a moment, unless one of the program's fork hooks blocks.
            State::Stopping | State::Resting if !is_crash && !is_repeated => {
                signal.send_again_after(Duration::from_millis(500));
            }
            State::Stopping if !is_crash => signal.send_again_after(Duration::from_millis(500)),
            _ if self.is_finishing.load(SeqCst) && !is_crash && !is_repeated => {}
            state => {
                voice::notify_verbatim(match state {
                    State::Gone => {
                        "yrs: the profile was not saved: the thread that saves it could not be started, or has ended\n"
                    }
                    _ => {
                        "yrs: the profile was not saved: the signal came while our thread was away, as it is during a fork\n"
                    }
                });
                signal.die()
            }
        }
    }

    fn hold(&self, interrupted: Option<Interrupted>) {
        self.bell.ring();
        ending::stop_other_threads();
        ending::hold(interrupted, GLANCE);
    }

    /// Saves, and ends the process, with none of the program running on.
    pub fn exit(&'static self, status: i32) -> ! {
        Ending::Exit(status).begin();
        loop {
            self.see_ending_through();
        }
    }

    /// Does not return if the process is ending.
    pub fn see_ending_through(&'static self) {
        while let Some(ending) = Ending::current() {
            threads::without_signals(|| match self.state.load() {
                State::Running => self.hold(None),
                State::Stopping => std::thread::sleep(GLANCE),
                _ => {
                    self.work(Results::conclude);
                    ending.carry_out()
                }
            });
        }
    }

    /// Saves for the last time, in a process that is exiting of its own accord.
    pub fn finish(&'static self) {
        self.is_finishing.store(true, SeqCst);
        if plan().output.is_printed() {
            streams::flush_c_stdout();
        }
        self.run(Results::conclude);
        self.see_ending_through();
        self.has_finished.store(true, SeqCst);
        self.dismiss();
    }

    pub fn spared(&self) -> u32 {
        self.spared.load(SeqCst)
    }

    pub fn note_orphaned(&self) {
        self.is_orphaned.store(true, SeqCst);
        self.bell.ring();
    }

    /// Has our thread do a job, and waits. No signal handler of the program's can cut it short.
    pub fn run(&'static self, job: impl FnOnce(&mut Results) + Send + 'static) {
        // The job's copy goes when it is done, however that is.
        let pending = Arc::new(());
        let held = pending.clone();
        self.jobs.lock().push(Box::new(move |results| {
            let _held = held;
            job(results);
        }));
        self.has_jobs.store(true, SeqCst);
        self.bell.ring();
        let (began, mut deadline) = (Instant::now(), None);
        while Arc::strong_count(&pending) > 1 {
            if matches!(self.state.load(), State::Resting | State::Gone) {
                self.do_jobs();
            }
            std::thread::sleep((began.elapsed() / 16).clamp(GLANCE, GLANCE * 16));
            if ending::is_hurried() {
                deadline.get_or_insert_with(|| Instant::now() + ending::PATIENCE);
            }
            if memory::is_starving() || deadline.is_some_and(|it| it < Instant::now()) {
                return ending::give_up();
            }
        }
    }

    fn do_jobs(&self) {
        let jobs = std::mem::take(&mut *self.jobs.lock());
        jobs.into_iter().for_each(|job| self.work(job));
    }

    fn work(&self, job: impl FnOnce(&mut Results)) {
        descriptors::apart(|| {
            let earlier = ending::set_saver(threads::id());
            if catch_unwind(AssertUnwindSafe(|| job(&mut self.results.lock()))).is_err() {
                voice::notify("the profiler failed while saving; please report this");
            }
            ending::set_saver(earlier);
        });
    }

    fn dismiss(&self) {
        let _ = self.state.compare_exchange(State::Running, State::Stopping);
        self.bell.ring();
    }

    /// Leaves the process without our thread until [`Self::resume`], unless a save is stuck.
    pub fn rest(&self) {
        self.dismiss();
        let deadline = Instant::now() + ending::PATIENCE;
        while self.state.load() == State::Stopping {
            if Instant::now() > deadline {
                let _ = self.state.compare_exchange(State::Stopping, State::Running);
                return;
            }
            std::thread::sleep(GLANCE / 10);
        }
        threads::wait_until_gone(self.thread.load(SeqCst));
    }

    pub fn resume(&'static self) {
        threads::without_signals(|| {
            let is_away =
                |state| matches!(state, State::Resting | State::Gone).then_some(State::Running);
            if self.state.fetch_update(is_away).is_ok() && !self.start_thread() {
                self.state.store(State::Gone);
            }
        });
        self.see_ending_through();
    }

    fn start_thread(&'static self) -> bool {
        let thread = standing::start(c"yrs", |dormancy| self.stand_watch(dormancy));
        thread.inspect(|&id| self.thread.store(id, SeqCst)).is_some()
    }

    fn stand_watch(&self, dormancy: &mut Dormancy) {
        ending::set_saver(threads::id());
        loop {
            // Read first: whoever saw the thread running has then had its ending seen below.
            let is_stopping = self.state.load() == State::Stopping;
            if let Some(ending) = Ending::current() {
                dormancy.end_for(|| self.save_and_die(ending));
            }
            let rests = || self.state.compare_exchange(State::Stopping, State::Resting).is_ok();
            if is_stopping && rests() {
                return;
            }
            if self.has_jobs.swap(false, SeqCst) {
                dormancy.end_for(|| self.do_jobs());
            }
            let due = *self.due.lock();
            if self.wants_window.swap(false, SeqCst) || due.is_some_and(|it| it <= Instant::now()) {
                dormancy.end_for(|| self.work(Results::save_window));
                *self.due.lock() = next_due();
                continue;
            }
            let mut nap = due.map_or(Duration::MAX, |it| it - Instant::now());
            if self.is_orphaned.load(SeqCst) {
                // The C library ends the process, and so has it saved, when the last thread ends.
                if threads::are_all_ours()
                    && self.state.compare_exchange(State::Running, State::Gone).is_ok()
                    && Ending::current().is_none()
                {
                    return;
                }
                nap = nap.min(Duration::from_millis(10));
            }
            self.bell.wait(nap);
        }
    }

    fn save_and_die(&self, ending: Ending) -> ! {
        // The handler's own attempt fails if the program has used up its descriptors.
        Table::private().run(ending::stop_other_threads);
        self.work(Results::conclude);
        ending::note_saved();
        // A core dump should show the thread that the signal came to, so that gets the first turn.
        std::thread::sleep(Duration::from_millis(20));
        ending.carry_out()
    }
}
