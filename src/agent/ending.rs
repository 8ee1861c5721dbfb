//! Holds the program still between a fatal signal, or `os._exit`, and its death.
//!
//! A thread may be stopped while it holds a lock that the saver needs, ours or the C library's. So each
//! stopped thread watches the saver, and runs on for a few microseconds if the saver has stalled. All of this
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
pub const TIMEOUT: Duration = Duration::from_secs(10);
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// Bounds on how long a stopped thread runs on for a stalled saver.
const SHORTEST_MOMENT: Duration = Duration::from_micros(5);
const LONGEST_MOMENT: Duration = Duration::from_millis(2);
/// Where the saver cannot be watched or a thread stopped again, the thread is released for good after this.
const BLIND_TOLERANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Ending {
    Signal(Signal),
    Exit(c_int),
}

const SIGNAL: u64 = 1 << 32;
const EXIT: u64 = 2 << 32;

/// Zero, or `SIGNAL` or `EXIT` with the signal's number or the status in the low half.
static ENDING: AtomicU64 = AtomicU64::new(0);
static BEGAN_AT: AtomicU64 = AtomicU64::new(0);
static IS_SAVED: AtomicBool = AtomicBool::new(false);
static IS_HURRIED: AtomicBool = AtomicBool::new(false);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
/// The id of the thread that is saving, and whether it is waiting for something other than a lock.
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
            notices::use_short_timeout(true);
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
    notices::use_short_timeout(false);
    IS_SAVER_IDLE.store(false, SeqCst);
}

/// The user will not wait for other processes, or for a slow reader.
pub fn hurry() {
    IS_HURRIED.store(true, SeqCst);
    notices::use_short_timeout(true);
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

/// Returns the previous saver's id.
pub fn set_saver(thread: u32) -> u32 {
    SAVER.swap(thread, SeqCst)
}

/// Wraps a wait of the saver's that no stopped thread can have caused, so that it does not count as a stall.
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

/// Tells the user that the profile is lost. Only the first call prints.
pub fn give_up() {
    if !HAS_GIVEN_UP.swap(true, SeqCst) {
        let stuck = "yrs: the profile was not saved: the process had to end, and saving is stuck\n";
        let starving = "yrs: the profile was not saved: there is no memory left\n";
        notices::notify_verbatim(if memory::is_starving() { starving } else { stuck });
    }
}

/// How long the saver may be stalled before a thread that was interrupted in this way runs on for a moment.
fn tolerance(interrupted: Interrupted) -> Duration {
    match interrupted {
        // A waiting thread seldom has a lock, and would do the most if it ran on. But it may be waiting in
        // the middle of an event, as for malloc's lock, and then the saver soon gives up on it.
        Interrupted::Waiting if !DetachedReader::awaits_caller() => Duration::from_millis(500),
        _ => Duration::from_micros(500),
    }
}

fn time_since_start() -> Duration {
    Duration::from_nanos(monotonic().saturating_sub(BEGAN_AT.load(SeqCst)))
}

/// Holds the calling thread until the process dies. Call with every signal blocked. Returns only if the
/// thread is to run on for a moment, which needs `interrupted`.
pub fn hold(interrupted: Option<Interrupted>, poll_interval: Duration) {
    let (mut last_busy, mut was_busy) = (time_since_start(), true);
    while let Some(ending) = Ending::current() {
        std::thread::sleep(poll_interval);
        if IS_SAVED.load(SeqCst) {
            ending.carry_out();
        }
        // A system call that the saver has handed to the descriptor table's thread is never waiting for a
        // lock.
        let caller = descriptors::busy_thread();
        let is_asleep = freezing::is_asleep(caller.unwrap_or(SAVER.load(SeqCst)));
        let now = time_since_start();
        let is_busy = is_asleep == Some(false);
        if memory::is_starving() || now > if is_busy { BUSY_TIMEOUT } else { TIMEOUT } {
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
        // A thread that cannot be stopped again must still finish its event before the saver gives up on it.
        let runs_on = || freezing::stop_again_after(moment) || DetachedReader::awaits_caller();
        if (is_stalled && runs_on()) || stalled > BLIND_TOLERANCE {
            return;
        }
    }
}

/// Holds a thread other than the one that took the signal or called `_exit`.
pub fn hold_bystander(interrupted: Interrupted) {
    hold(Some(interrupted), tolerance(interrupted).min(Duration::from_millis(100)));
}
