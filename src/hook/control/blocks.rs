//! Times whole blocks: each `with tag(...)`, and each web request.

use pyo3::ffi;
use yrs_model::format::pack_slow;
use yrs_model::{Profile, Result, Slow};
use yrs_recorder::{Boundary, Entry, Labels};
use yrs_system::clock::{WallClock, since_epoch};

use crate::hook::attribution::{apply_next_labels, if_muted, if_steady, refresh};
use crate::hook::cpython::{Frame, State};
use crate::hook::events::calls;
use crate::hook::state::{Recording, engine, may_be_running, may_have_budget};

/// Runs `record` if the thread is recording, even from inside our own code.
fn with_recording<R>(state: State<'_>, mut record: impl FnMut(&mut Recording) -> R) -> Option<R> {
    may_be_running().then_some(())?;
    let mut unless_paused =
        |it: &mut Recording| (!it.recorder().sums.is_paused()).then(|| record(it));
    if_steady(state, &mut unless_paused)
        .or_else(|| if_muted(state, &mut unless_paused))
        .or_else(|| refresh(state, false)?.visit(state, unless_paused)?)
}

/// Gives `record` the time, and returns that unless recording is off. A block's elapsed time must
/// come from the same readings as its latency, since a thread may be preempted between any two.
pub fn at_one_time(state: State<'_>, record: impl Fn(&mut Recording, u64)) -> Option<u64> {
    let recorded = with_recording(state, |recording| {
        let now = recording.now().1.wall;
        record(recording, now);
        now
    });
    recorded.or_else(|| (may_be_running() || may_have_budget()).then(|| WallClock::get().now()))
}

/// Tells the recorder that a block or capture is entered or left, and of the labels `beyond` that boundary, which the caller
/// must then set. Returns the time, unless recording is off.
pub fn cross(state: State<'_>, boundary: Boundary, beyond: &Labels) -> Option<u64> {
    let awaits = ffi::CO_COROUTINE | ffi::CO_ITERABLE_COROUTINE | ffi::CO_ASYNC_GENERATOR;
    let coroutine = state.frame().filter(|it| it.is_resumable() && it.has_flag(awaits));
    if let Some(coroutine) = coroutine.filter(|_| matches!(boundary, Boundary::EnterBlock)) {
        enter_if_missed(state, coroutine);
    }
    let coroutine = coroutine.map(|it| it.activation().frame);
    at_one_time(state, |recording, now| {
        recording.recorder().tasks().cross(boundary, coroutine, now);
        apply_next_labels(recording, state, beyond);
    })
}

/// A burst begins in the middle of the coroutine that enters the block. Unless that is recorded, each coroutine that it
/// awaits would pass for a task of its own.
fn enter_if_missed(state: State<'_>, coroutine: Frame<'_>) {
    let has_missed =
        |it: &mut Recording| it.recorder().tasks().has_missed(coroutine.activation().frame);
    let sees_its_end = || {
        engine().settings().running.as_ref().is_some_and(|it| it.sees_every_call() && !it.is_light)
    };
    if with_recording(state, has_missed) == Some(true) && sees_its_end() {
        calls::entry(state, coroutine.borrowed_code(), || Entry::Resumed);
    }
}

/// The elapsed time. `None` for a block that is not to be counted.
pub fn between(began: Option<u64>, ended: Option<u64>) -> Option<u64> {
    ended?.checked_sub(began?)
}

pub fn count(state: State<'_>, inside: &Labels, elapsed: u64) {
    let count = |recording: &mut Recording| recording.recorder().sums.count_block(inside, elapsed);
    if (inside.is_cut() || with_recording(state, count).is_none())
        && may_have_budget()
        && let Some((store, tag)) = engine().store().zip(inside.effective_tag())
    {
        store.unrecorded.add(tag.clone(), elapsed);
    }
}

/// Keeps the profile of a slow block that has just ended. `labels` have its tag.
pub fn keep(
    state: State<'_>,
    labels: &Labels,
    profile: Profile,
    elapsed: u64,
    among: u32,
) -> Result<()> {
    let began_ns = since_epoch().saturating_sub(elapsed);
    let slow = Slow { among, elapsed, began_ns, profile: pack_slow(profile)? };
    with_recording(state, |it| it.recorder().sums.keep_slow_block(labels, slow.clone()));
    Ok(())
}
