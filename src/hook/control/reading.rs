//! Reads profiles out of the store.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use super::health;
use crate::error::Result;
use crate::hook::attribution::{follow_marks, names};
use crate::hook::cpython::State;
use crate::hook::state::{Store, engine};
use crate::ledger::OwnedStrand;
use crate::profile::{Profile, SessionId};
use crate::recorder::Wanted;

pub fn session_id() -> Option<SessionId> {
    engine().store().map(|store| store.ledger.session.id)
}

pub fn removals() -> usize {
    engine().store().map_or(0, |store| store.removals.load(Relaxed))
}

pub fn heap_bytes(py: Python<'_>) -> usize {
    engine().store().map_or(0, |store| store.heap_bytes(py))
}

/// Picks up the names that live threads have now.
pub fn name_contexts(py: Python<'_>, store: &Store, with_greenlets: bool) {
    let greenlet_backend = engine().settings().greenlet_backend;
    for thread in store.threads().into_iter().filter(|thread| !thread.has_ended()) {
        names::describe_thread(py, &store.tables, &thread, greenlet_backend);
        let mut live = thread.lock(py);
        let recording = live.recording_in(&store.tables).filter(|_| with_greenlets);
        let greenlets: Vec<_> = recording.into_iter().flat_map(|it| it.greenlets().all()).collect();
        drop(live);
        for greenlet in greenlets {
            let object = names::thread_object(py, greenlet.address as u64);
            object.inspect(|object| names::name_after(&store.tables, greenlet.context, object));
        }
    }
}

/// The caller holds the archive's lock.
pub fn from_recorders(
    py: Python<'_>,
    store: &Store,
    wanted: &Wanted,
    take: bool,
) -> Result<Vec<OwnedStrand>> {
    let mut work = Vec::new();
    for thread in store.threads() {
        let mut live = thread.lock(py);
        let Some(recording) = live.recording_in(&store.tables) else { continue };
        if matches!(wanted, Wanted::Only(_)) && recording.recorder().strands(wanted).is_empty() {
            continue;
        }
        let (recorder, now) = recording.now();
        work.extend(match take {
            true => store.ledger.take(recorder, wanted, now)?,
            false => store.ledger.copy(recorder, wanted, now),
        });
    }
    Ok(work)
}

/// With `take`, the work is removed from the session.
pub fn read(py: Python<'_>, wanted: &Wanted, take: bool) -> Result<Profile> {
    follow_marks(State::of(py));
    let clock = engine().settings().clock;
    let Some(store) = engine().store() else {
        return Ok(Profile { clock, ..Profile::default() });
    };
    health::check(State::of(py), &store, true);
    name_contexts(py, &store, matches!(wanted, Wanted::All));
    let mut archive = store.ledger.archive.lock();
    store.removals.fetch_add(take.into(), Relaxed);
    let mut work = if take { archive.take(wanted)? } else { archive.copy(wanted)? };
    work.extend(from_recorders(py, &store, wanted, take)?);
    Ok(Profile { clock, ..store.ledger.assemble(work)? })
}
