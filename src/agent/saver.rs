//! Saves the profile on the background thread: at intervals, when asked, and as the process dies.
//!
//! A Python signal handler would show in `signal.getsignal`, and would not run while the main thread
//! sits in C code. A thread that ran Python code could be made to run the program's finalizers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::Mutex;
use yrs_system::clock::Instant;
use yrs_system::descriptors::{self, Table};
use yrs_system::signals::{Interrupted, Kind, Signal};
use yrs_system::{freezing, guarding, memory, processes, streams, threads};

use super::ending::{self, Ending};
use super::notices;
use super::plan::plan;
use super::results::Results;
use crate::background::{Dormancy, Presence, background};
use crate::hook::control::budget;
use crate::hook::cpython::DetachedReader;
use crate::hook::cpython::fork::Replaceable;

/// How often a thread that is waiting for the saver polls.
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// The delay of a fatal signal that arrives while the background thread is paused.
const RESEND_AFTER: Duration = Duration::from_millis(500);
const NO_THREAD: &str =
    "yrs: the profile was not saved: the thread that saves it could not be started, or has ended\n";
const PAUSED: &str = "yrs: the profile was not saved: the signal came while our thread was away, as it is during a fork\n";

type Job = Box<dyn FnOnce(&mut Results) + Send>;

pub struct Saver {
    pid: u32,
    /// Only our own threads lock it, so none that has been stopped can be holding it.
    results: Mutex<Results>,
    jobs: Mutex<Vec<Job>>,
    /// Lets our thread skip locking `jobs`: a contended lock allocates, which costs a 64 MB arena.
    has_jobs: AtomicBool,
    /// When the next window is due. Only the background thread locks it.
    due: Mutex<Option<Instant>>,
    /// How many signals the kernel has spared the process, for being pid 1.
    spared: AtomicU32,
    wants_window: AtomicBool,
    /// The program has ended, and we are only finishing off.
    is_finishing: AtomicBool,
    has_finished: AtomicBool,
    is_saving_window: AtomicBool,
}

static SAVER: Replaceable<Saver> = Replaceable::empty();

/// `None` in a process that is not being saved. Signal-safe.
pub fn saver() -> Option<&'static Saver> {
    SAVER.get().filter(|it| it.pid == std::process::id() && !it.has_finished.load(SeqCst))
}

pub fn start(results: Results) {
    SAVER.replace(Saver {
        pid: std::process::id(),
        results: Mutex::new(results),
        jobs: Mutex::default(),
        has_jobs: false.into(),
        due: Mutex::new(next_due()),
        spared: 0.into(),
        wants_window: false.into(),
        is_finishing: false.into(),
        has_finished: false.into(),
        is_saving_window: false.into(),
    });
    freezing::prepare(ending::hold_bystander);
    guarding::guard(on_signal);
    background().update();
}

fn next_due() -> Option<Instant> {
    Some(Instant::now() + plan().every?)
}

fn on_signal(signal: Signal, interrupted: Interrupted) {
    let is_spared = processes::is_init() && signal.kind != Kind::Crash;
    let Some(saver) = saver() else {
        if !is_spared {
            signal.die()
        }
        return;
    };
    if saver.is_finishing.load(SeqCst) && (is_spared || signal.kind == Kind::Other) {
        ending::hurry();
    } else if is_spared {
        // What follows may be SIGKILL, so this is the time to save.
        saver.spared.fetch_add(1, SeqCst);
        saver.wants_window.store(true, SeqCst);
        background().wake();
    } else {
        saver.on_fatal(signal, interrupted);
    }
}

/// C code has called `_exit`. Signal-safe, so the profile is saved only if our thread is there to do it.
pub fn on_immediate_exit(status: i32) {
    if saver().is_none() {
        return;
    }
    // The caller may be a handler on a small stack, which has no room for the signal that stops threads.
    // The saver sends that as soon as it hears of the ending.
    threads::without_signals(|| {
        DetachedReader::note_caller_stopped();
        Ending::Exit(status).begin();
        background().wake();
        if matches!(background().presence(), Presence::Running | Presence::Stopping) {
            hold(None);
        }
    });
}

/// Does not return if the process is being saved and is ending.
pub fn complete_ending() {
    if let Some(saver) = saver() {
        saver.complete_ending();
    }
}

fn hold(interrupted: Option<Interrupted>) {
    ending::stop_other_threads();
    ending::hold(interrupted, POLL_INTERVAL);
}

impl Saver {
    fn on_fatal(&'static self, signal: Signal, interrupted: Interrupted) {
        let (is_repeated, is_crash) = (Ending::current().is_some(), signal.kind == Kind::Crash);
        if is_crash {
            DetachedReader::note_caller_stopped();
        }
        Ending::Signal(signal).begin();
        background().wake();
        match background().presence() {
            // A thread that ran on from a crash would only crash again, this time uncaught.
            Presence::Running => hold((!is_crash).then_some(interrupted)),
            // Our thread is back in a moment, unless one of the program's fork hooks blocks.
            Presence::Paused if !is_crash && !is_repeated => signal.send_again_after(RESEND_AFTER),
            Presence::Stopping if is_crash => hold(None),
            Presence::Stopping => signal.send_again_after(RESEND_AFTER),
            _ if self.is_finishing.load(SeqCst) && !is_crash && !is_repeated => {}
            state => {
                notices::notify_verbatim(if state == Presence::Gone { NO_THREAD } else { PAUSED });
                signal.die()
            }
        }
    }

    /// Saves, and ends the process, with none of the program running on.
    pub fn exit(&'static self, status: i32) -> ! {
        Ending::Exit(status).begin();
        loop {
            self.complete_ending();
        }
    }

    /// Does not return if the process is ending.
    fn complete_ending(&'static self) {
        while let Some(ending) = Ending::current() {
            background().wake();
            threads::without_signals(|| match background().presence() {
                Presence::Running => hold(None),
                Presence::Stopping => std::thread::sleep(POLL_INTERVAL),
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
        background().outlast_exit();
        if plan().output.is_printed() {
            streams::flush_c_stdout();
        }
        self.run(Results::conclude);
        self.complete_ending();
        self.has_finished.store(true, SeqCst);
        background().wake();
    }

    pub fn spared(&self) -> u32 {
        self.spared.load(SeqCst)
    }

    pub fn is_saving_window(&self) -> bool {
        self.is_saving_window.load(SeqCst)
    }

    /// Has the background thread do a job, and waits. No signal handler of the program's can cut the job
    /// short.
    pub fn run(&'static self, job: impl FnOnce(&mut Results) + Send + 'static) {
        // The job drops its clone when it ends, even by a panic.
        let pending = Arc::new(());
        let held = pending.clone();
        self.jobs.lock().push(Box::new(move |results| {
            let _held = held;
            job(results);
        }));
        self.has_jobs.store(true, SeqCst);
        background().wake();
        let (began, mut deadline) = (Instant::now(), None);
        while Arc::strong_count(&pending) > 1 {
            if matches!(background().presence(), Presence::Paused | Presence::Gone) {
                self.do_jobs();
            }
            std::thread::sleep((began.elapsed() / 16).clamp(POLL_INTERVAL, POLL_INTERVAL * 16));
            if ending::is_hurried() {
                deadline.get_or_insert_with(|| Instant::now() + ending::TIMEOUT);
            }
            if memory::is_starving() || deadline.is_some_and(|it| it < Instant::now()) {
                return ending::give_up();
            }
        }
    }

    fn do_jobs(&self) {
        let jobs = std::mem::take(&mut *self.jobs.lock());
        for job in jobs {
            self.work(job);
        }
    }

    fn work(&self, job: impl FnOnce(&mut Results)) {
        descriptors::with_own_table(|| {
            let mut results = self.results.lock();
            let earlier = ending::set_saver(threads::id());
            if catch_unwind(AssertUnwindSafe(|| job(&mut results))).is_err() {
                notices::notify("the profiler failed while saving; please report this");
            }
            ending::set_saver(earlier);
        });
    }

    /// One round of the background thread's loop. Returns the time until the next window is due.
    pub fn serve(&'static self, dormancy: &mut Dormancy) -> Duration {
        let is_saving_window = self.is_saving_window();
        if !is_saving_window {
            ending::set_saver(threads::id());
        }
        if let Some(ending) = Ending::current() {
            dormancy.allow_allocation(|| self.save_and_die(ending));
        }
        if self.has_jobs.swap(false, SeqCst) {
            dormancy.allow_allocation(|| self.do_jobs());
        }
        if is_saving_window {
            return Duration::MAX;
        }
        // The interval counts from the end of the previous window.
        let mut due = self.due.lock();
        *due = due.or_else(next_due);
        if self.wants_window.swap(false, SeqCst) || due.is_some_and(|it| it <= Instant::now()) {
            *due = None;
            dormancy.allow_allocation(|| self.save_window());
        }
        due.map_or(Duration::MAX, |it| it - Instant::now())
    }

    /// Saves on a helper thread, so that a long save keeps no client waiting. But not if address space is
    /// limited, since a helper's malloc arena takes 64 MB that the program may need.
    fn save_window(&'static self) {
        self.is_saving_window.store(true, SeqCst);
        let save = || {
            memory::adopt_thread();
            budget::charge_for(|| self.work(Results::save_window));
            self.is_saving_window.store(false, SeqCst);
            background().wake();
        };
        if memory::is_address_space_limited() || !background().helpers.start(save) {
            save();
        }
    }

    fn save_and_die(&self, ending: Ending) -> ! {
        // The handler's own attempt fails if the program has used up its descriptors.
        Table::private().run(ending::stop_other_threads);
        self.work(Results::conclude);
        ending::note_saved();
        // A core dump should show the thread that took the signal, so give that thread time to die first.
        std::thread::sleep(Duration::from_millis(20));
        ending.carry_out()
    }
}
