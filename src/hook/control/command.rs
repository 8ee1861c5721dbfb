//! Reading for `yrs run` and for remote subscribers, which must not need the GIL and must run no Python code.

use pyo3::prelude::*;
use yrs_model::{Profile, Result};
use yrs_recorder::Wanted;
use yrs_recorder::ledger::{Reading, SubscriberId};

use super::{health, reading};
use crate::hook::cpython::{Access, DetachedReader, State};
use crate::hook::sources;
use crate::hook::state::engine;

/// Updates what only an attached thread can see, such as names, ahead of a detached [`read`].
pub fn prepare_to_read(py: Python<'_>) {
    let Some(store) = engine().store() else { return };
    if let Some(_control) = engine().try_control() {
        health::note_problems(&store, sources::is_displaced(State::of(py), true));
    }
    health::note_lacks(Some(py), &store);
    reading::name_contexts(py, &store, store.threads(), true);
}

pub fn read(subscriber: SubscriberId, how: Reading) -> Result<Profile> {
    let clock = engine().clock();
    let Some(store) = engine().store() else { return Ok(Profile { clock, ..Profile::default() }) };
    let detached_reader = DetachedReader::acquire()?;
    health::note_problems(&store, false);
    health::note_lacks(None, &store);
    let work = store.read(Access::Detached(&detached_reader), subscriber, &Wanted::All, how)?;
    drop(detached_reader);
    Ok(Profile { clock, ..work.assemble()? })
}
