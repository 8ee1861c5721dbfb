//! Reading for `yrs run` and for guests, which must not need the GIL and must run no Python code.

use pyo3::prelude::*;
use yrs_model::Profile;
use yrs_model::error::Result;
use yrs_recorder::Wanted;
use yrs_recorder::ledger::{Reading, UserId};

use super::{health, reading};
use crate::hook::cpython::{Access, Outsider, State};
use crate::hook::sources;
use crate::hook::state::engine;

/// Brings up to date what can be seen only from inside, for a reading from outside that follows.
pub fn look_round(py: Python<'_>) {
    let Some(store) = engine().store() else { return };
    if let Some(_control) = engine().try_control() {
        health::note_troubles(&store, sources::is_displaced(State::of(py), true));
    }
    health::note_lacks(Some(py), &store);
    reading::name_contexts(py, &store, store.threads(), true);
}

pub fn read(user: UserId, how: Reading) -> Result<Profile> {
    let clock = engine().clock();
    let Some(store) = engine().store() else { return Ok(Profile { clock, ..Profile::default() }) };
    let outsider = Outsider::arrive()?;
    health::note_troubles(&store, false);
    health::note_lacks(None, &store);
    let work = store.read(Access::Outside(&outsider), user, &Wanted::All, how)?;
    drop(outsider);
    Ok(Profile { clock, ..work.assemble()? })
}
