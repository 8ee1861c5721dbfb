//! Holds the program still between a fatal signal, or `os._exit`, and its death.
//!
//! A thread may be stopped while it holds a lock that the saver needs, be it ours or the C library's.
//! So each one watches the saver, and if that has stalled runs on for a few microseconds. All of this
//! is signal-safe.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use yrs_system::clock::monotonic;
use yrs_system::signals::{self, Interrupted, Signal};
use yrs_system::{descriptors, freezing, memory, processes, streams};

use super::notices;
use crate::hook::cpython::DetachedReader;

/// How long a save may take if it is stuck, and if it is busy.
pub const PATIENCE: Duration = Duration::from_secs(10);
const MOST_PATIENCE: Duration = Duration::from_secs(60);
/// How long a thread runs on for.
const SHORTEST_MOMENT: Duration = Duration::from_micros(5);
const LONGEST_MOMENT: Duration = Duration::from_millis(2);
/// Where the saver cannot be watched or a thread stopped again, it is let go for good after this.
const BLIND_TOLERANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Ending {
    Signal(Signal),
    Exit(c_int),
}

const SIGNAL: u64 = 1 << 32;
const EXIT: u64 = 2 << 32;

/// Zero, or one of the two above with its number.
static ENDING: AtomicU64 = AtomicU64::new(0);
static BEGAN_AT: AtomicU64 = AtomicU64::new(0);
static IS_SAVED: AtomicBool = AtomicBool::new(false);
static IS_HURRIED: AtomicBool = AtomicBool::new(false);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
/// The thread of ours that is at work, and whether it is waiting for something other than a lock.
static SAVER: AtomicU32 = AtomicU32::new(0);
static IS_SAVER_IDLE: AtomicBool = AtomicBool::new(false);

impl Ending {
    pub fn current() -> Option<Self> {
        let word = ENDING.load(SeqCst);
        match word & !u64::from(u32::MAX) {
            SIGNAL => Signal::numbered(word as c_int).map(Self::Signal),
            EXIT => Some(Self::Exit(word as c_int)),
            _ => None,
        }
    }

    /// The first ending is the one that counts.
    pub fn begin(self) {
        let word = match self {
            Self::Signal(signal) => SIGNAL | u64::from(signal.number as u32),
            Self::Exit(status) => EXIT | u64::from(status as u32),
        };
        if let Self::Signal(_) = self {
            notices::set_haste(true);
        }
        let _ = BEGAN_AT.compare_exchange(0, monotonic(), SeqCst, SeqCst);
        if ENDING.compare_exchange(0, word, SeqCst, SeqCst).is_err() {
            hurry();
        }
    }

    pub fn carry_out(self) -> ! {
        match self {
            Self::Signal(signal) => signal.die(),
            Self::Exit(status) => processes::exit_at_once(status),
        }
    }
}

pub fn forget_inherited() {
    IS_HURRIED.store(false, SeqCst);
    notices::set_haste(false);
    IS_SAVER_IDLE.store(false, SeqCst);
}

/// The user will not wait for other processes, or for a slow reader.
pub fn hurry() {
    IS_HURRIED.store(true, SeqCst);
    notices::set_haste(true);
}

pub fn is_hurried() -> bool {
    IS_HURRIED.load(SeqCst) || Ending::current().is_some() && signals::is_any_pending()
}

pub fn is_by_signal() -> bool {
    matches!(Ending::current(), Some(Ending::Signal(_)))
}

pub fn note_saved() {
    IS_SAVED.store(true, SeqCst);
}

/// Gives the one before.
pub fn set_saver(thread: u32) -> u32 {
    SAVER.swap(thread, SeqCst)
}

/// For a wait of the saver's that no stopped thread can be the cause of.
pub fn idly<R>(wait: impl FnOnce() -> R) -> R {
    IS_SAVER_IDLE.store(true, SeqCst);
    let result = wait();
    IS_SAVER_IDLE.store(false, SeqCst);
    result
}

pub fn stop_other_threads() {
    streams::raise_limit();
    freezing::stop_others();
}

/// Says so once, whoever is the first to.
pub fn give_up() {
    if !HAS_GIVEN_UP.swap(true, SeqCst) {
        let stuck = "yrs: the profile was not saved: the process had to end, and saving is stuck\n";
        let starving = "yrs: the profile was not saved: there is no memory left\n";
        notices::notify_verbatim(if memory::is_starving() { starving } else { stuck });
    }
}

/// How long the saver may be stalled before a thread that was doing this runs on for a moment.
fn tolerance(interrupted: Interrupted) -> Duration {
    match interrupted {
        // It seldom has a lock, and would do the most if it ran on. But it may be waiting in the
        // middle of an event, as for malloc's lock, and then the saver soon gives up on it.
        Interrupted::Waiting if !DetachedReader::awaits_caller() => Duration::from_millis(500),
        _ => Duration::from_micros(500),
    }
}

fn time_since_start() -> Duration {
    Duration::from_nanos(monotonic().saturating_sub(BEGAN_AT.load(SeqCst)))
}

/// Call with every signal blocked. It returns only if the thread is to run on for a moment, which
/// it never is without `interrupted`.
pub fn hold(interrupted: Option<Interrupted>, look_every: Duration) {
    let (mut last_busy, mut was_busy) = (time_since_start(), true);
    while let Some(ending) = Ending::current() {
        std::thread::sleep(look_every);
        if IS_SAVED.load(SeqCst) {
            ending.carry_out();
        }
        // No lock can be what holds up a system call that the saver has handed over.
        let caller = descriptors::busy_thread();
        let is_asleep = freezing::is_asleep(caller.unwrap_or(SAVER.load(SeqCst)));
        let now = time_since_start();
        let is_busy = is_asleep == Some(false);
        if memory::is_starving() || now > if is_busy { MOST_PATIENCE } else { PATIENCE } {
            give_up();
            ending.carry_out();
        }
        // A saver that polls for a lock is awake now and then, so once is not enough.
        if (is_busy && was_busy) || caller.is_some() || IS_SAVER_IDLE.load(SeqCst) {
            last_busy = now;
        }
        was_busy = is_busy;
        let (Some(interrupted), stalled) = (interrupted, now.saturating_sub(last_busy)) else {
            continue;
        };
        // The moment grows in case the lock is held for long, as by a thread that is reading.
        let moment = (now / 500).clamp(SHORTEST_MOMENT, LONGEST_MOMENT);
        let is_stalled = is_asleep == Some(true) && stalled > tolerance(interrupted);
        if (is_stalled && freezing::stop_again_after(moment)) || stalled > BLIND_TOLERANCE {
            return;
        }
    }
}

/// For each thread but the one that the ending came to.
pub fn hold_bystander(interrupted: Interrupted) {
    hold(Some(interrupted), tolerance(interrupted).min(Duration::from_millis(100)));
}
