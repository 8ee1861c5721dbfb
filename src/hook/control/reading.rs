//! Reads a subscriber's work out of the store.

use std::sync::Arc;

use pyo3::prelude::*;
use yrs_model::{Profile, Result};
use yrs_recorder::Wanted;
use yrs_recorder::ledger::{Reading, SubscriberId};

use super::health;
use crate::hook::attribution::{follow_labels, names};
use crate::hook::cpython::{Access, State};
use crate::hook::state::{Store, Thread, engine};

/// So many records take about as long to assemble as getting the GIL back can.
const WORTH_DETACHING: usize = 50_000;

pub fn heap_bytes(py: Python<'_>) -> usize {
    engine().store().map_or(0, |store| store.heap_bytes(py))
}

/// Picks up the names that these threads have now.
pub fn name_contexts(
    py: Python<'_>,
    store: &Store,
    threads: Vec<Arc<Thread>>,
    with_greenlets: bool,
) {
    let greenlet_backend = engine().settings().greenlet_backend;
    names::name_unrecorded_holders(py);
    for thread in threads.into_iter().filter(|thread| !thread.has_ended()) {
        names::describe_thread(py, &store.tables, &thread, greenlet_backend);
        let mut live = thread.lock(py);
        let recording = live.recording_in(&store.tables).filter(|_| with_greenlets);
        let greenlets: Vec<_> = recording.into_iter().flat_map(|it| it.greenlets.all()).collect();
        drop(live);
        for greenlet in greenlets {
            if let Some(object) = names::thread_object(py, greenlet.address as u64) {
                names::name_after(&store.tables, greenlet.context, &object);
            }
        }
    }
}

/// What is taken is removed from this subscriber's account, and from no other.
pub fn read(
    py: Python<'_>,
    subscriber: SubscriberId,
    wanted: &Wanted,
    how: Reading,
) -> Result<Profile> {
    follow_labels(State::of(py));
    let settings = engine().settings();
    let Some(store) = engine().store() else {
        return Ok(Profile { clock: settings.clock, ..Profile::default() });
    };
    health::check(State::of(py), &store, true);
    name_contexts(py, &store, store.threads(), matches!(wanted, Wanted::All));
    let has_stopped = settings.subscription_of(subscriber).is_none();
    let how = if how == Reading::Take && has_stopped { Reading::TakeAll } else { how };
    let work = store.read(Access::Attached(py), subscriber, wanted, how)?;
    let profile = match work.records() {
        ..WORTH_DETACHING => work.assemble(),
        _ => py.detach(|| work.assemble()),
    };
    Ok(Profile { clock: settings.clock, ..profile? })
}
