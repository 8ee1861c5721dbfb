//! The calls that begin and end the requests and jobs which no middleware has tagged.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{RequestKind, Trigger};
use yrs_system::clock::WallClock;

use super::wakeups::with_recording;
use crate::hook::cpython::{Frame, State};
use crate::hook::tables::Traits;

/// What the layer that keeps the requests hands down.
pub struct Finder {
    pub begin: fn(State<'_>, RequestKind, Frame<'_>) -> Option<()>,
    pub exit: fn(State<'_>, Trigger, Frame<'_>) -> Option<()>,
    pub is_any_open: fn() -> bool,
    /// The open requests are not counted, and no longer label any work.
    pub abandon_all: fn(),
}

pub static FINDER: OnceLock<Finder> = OnceLock::new();
static WATCHES_EXITS: AtomicBool = AtomicBool::new(false);
/// Whether the frameworks' entry points report their own calls, whatever the hooks do.
static WATCHES_ENTRY_POINTS: AtomicBool = AtomicBool::new(false);

/// Call as the hooks change. Says whether exits must be watched, as they must for as long as a request is open.
pub fn follow_options(finds_requests: bool, sees_exits: bool) -> bool {
    let Some(finder) = FINDER.get() else { return false };
    if !sees_exits && !WATCHES_ENTRY_POINTS.load(Relaxed) {
        (finder.abandon_all)();
    }
    let watches = sees_exits && (finds_requests || (finder.is_any_open)());
    WATCHES_EXITS.store(watches, Relaxed);
    watches
}

#[cfg(Py_3_12)]
pub fn note_entry_points(are_watched: bool) {
    WATCHES_ENTRY_POINTS.store(are_watched, Relaxed);
    if let Some(finder) = FINDER.get().filter(|_| !are_watched && !WATCHES_EXITS.load(Relaxed)) {
        (finder.abandon_all)();
    }
}

fn as_overhead(state: State<'_>, work: impl FnOnce(&Finder) -> Option<()>) -> Option<()> {
    let began = WallClock::get().now();
    work(FINDER.get()?);
    with_recording(state, |it| it.clocked.charge_since(began))
}

pub fn begin(state: State<'_>, kind: RequestKind, frame: Frame<'_>) -> Option<()> {
    as_overhead(state, |finder| (finder.begin)(state, kind, frame))
}

/// Call before the exit of the running frame is recorded.
#[inline(always)]
pub fn before_exit(state: State<'_>) {
    if WATCHES_EXITS.load(Relaxed) {
        follow_exit(state);
    }
}

#[inline(never)]
fn follow_exit(state: State<'_>) -> Option<()> {
    let frame = state.frame()?;
    let trigger = with_recording(state, |recording| {
        let info =
            recording.code(frame.code()).filter(|it| it.traits().has(Traits::WATCHED_EXIT))?;
        recording.tables.spawns.trigger(info.function())
    })??;
    as_overhead(state, |finder| (finder.exit)(state, trigger, frame))
}
