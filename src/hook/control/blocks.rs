//! A tag's blocks and a server's requests, each as a whole.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pyo3::ffi;

use crate::clock::monotonic;
use crate::error::Result;
use crate::format::pack_slow;
use crate::hook::attribution::{if_steady, refresh};
use crate::hook::cpython::State;
use crate::hook::state::{Recording, may_be_running};
use crate::profile::{Profile, Slow};
use crate::recorder::{Capture, Crossing, Marks};

/// The time now, unless a block that begins now is not to be counted.
pub fn beginning() -> Option<u64> {
    may_be_running().then(monotonic)
}

/// Runs `record` if the thread is recording, even from inside our own code.
fn with_recording(state: State<'_>, mut record: impl FnMut(&mut Recording)) {
    let mut unless_paused = |it: &mut Recording| (!it.recorder().is_paused()).then(|| record(it));
    if if_steady(state, &mut unless_paused).is_none() {
        refresh(state, false).and_then(|active| active.visit(state, unless_paused));
    }
}

pub(super) fn cross(state: State<'_>, crossing: Crossing<'_>) {
    let awaits = ffi::CO_COROUTINE | ffi::CO_ITERABLE_COROUTINE | ffi::CO_ASYNC_GENERATOR;
    let coroutine = state.frame().filter(|it| it.is_resumable() && it.has_flag(awaits));
    let coroutine = coroutine.map(|it| it.activation().frame);
    with_recording(state, |recording| {
        let (recorder, now) = recording.now();
        recorder.cross(crossing, coroutine, now.wall);
    });
}

/// The request's response has ended.
pub(super) fn answer(state: State<'_>, request: &Capture) {
    with_recording(state, |recording| request.set_answered(recording.now().1.wall));
}

pub(super) fn count(state: State<'_>, inside: &Marks, elapsed: u64) {
    with_recording(state, |recording| recording.recorder().count_block(inside, elapsed));
}

/// For a block that has just ended. `marks` have its tag.
pub(super) fn keep(
    state: State<'_>,
    marks: &Marks,
    profile: Profile,
    elapsed: u64,
    among: u32,
) -> Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let began_ns = now.saturating_sub(Duration::from_nanos(elapsed)).as_nanos() as u64;
    let slow = Slow { among, elapsed, began_ns, profile: pack_slow(profile)? };
    with_recording(state, |recording| recording.recorder().keep_slow_block(marks, slow.clone()));
    Ok(())
}
