//! Opening and closing captures.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use super::reading::{from_recorders, name_contexts};
use super::{health, lifecycle};
use crate::error::{Error, Result};
use crate::hook::attribution::{follow_marks, marks};
use crate::hook::cpython::State;
use crate::hook::state::{Store, engine};
use crate::hook::tables::Options;
use crate::profile::{Merger, Profile};
use crate::recorder::{Capture, Marks, Part, Wanted};

/// Sweeping up after closed captures visits every strand, so it is done only this often at most.
const CLOSES_PER_SWEEP: usize = 256;

/// Opens a capture, and gives the marks that puts work in it.
pub fn open(py: Python<'_>, has_pending_tag: bool) -> PyResult<(Arc<Capture>, Marks)> {
    let engine = engine();
    let _control = engine.control(py);
    let running = engine.settings().running.clone();
    let is_private = running.as_ref().is_none_or(|options| options.captures_only);
    let outer = marks::with_current(py, Marks::clone);
    let capture = Capture::inside(&outer, is_private, has_pending_tag)
        .ok_or_else(|| Error::Usage("captures cannot be nested more than 254 deep".into()))?;
    if running.is_none() {
        lifecycle::start(py, Options { captures_only: true, ..Options::default() }, false)?;
    }
    engine.captures.lock().insert(capture.id, (capture.clone(), Merger::default()));
    let tag = outer.tag.filter(|_| !has_pending_tag);
    Ok((capture.clone(), Marks { tag, capture: Some(capture) }))
}

pub fn close(py: Python<'_>, capture: &Arc<Capture>) -> PyResult<Profile> {
    let engine = engine();
    capture.close();
    follow_marks(State::of(py));
    // A forked child inherits the block, but not the parent's share of its work.
    engine
        .captures
        .lock()
        .entry(capture.id)
        .or_insert_with(|| (capture.clone(), Merger::default()));
    let _control = engine.control(py);
    let collected = engine.store().map_or(Ok(()), |store| collect(py, &store, capture));
    let (sum, was_last) = {
        let mut captures = engine.captures.lock();
        (captures.remove(&capture.id), captures.is_empty())
    };
    let settings = engine.settings();
    if was_last && settings.running.as_ref().is_some_and(|options| options.captures_only) {
        lifecycle::stop(py)?;
    }
    if was_last && engine.store().is_some_and(|store| store.is_incidental.load(Relaxed)) {
        lifecycle::clear(py)?;
    }
    collected?;
    Ok(Profile { clock: settings.clock, ..sum.map(|(_, sum)| sum.finish()).unwrap_or_default() })
}

/// Moves a capture's work to the archive, which gives the capture its share on the way.
fn collect(py: Python<'_>, store: &Store, capture: &Capture) -> Result<()> {
    health::check(State::of(py), store, true);
    name_contexts(py, store, false);
    let mut archive = store.ledger.archive.lock();
    archive.store(from_recorders(py, store, &Wanted::Only(Part::Capture(capture.id)), true)?)?;
    let open = engine().captures.lock().len();
    if store.captures_closed.fetch_add(1, Relaxed) >= CLOSES_PER_SWEEP.max(open) {
        store.captures_closed.store(0, Relaxed);
        archive.store(from_recorders(py, store, &Wanted::Spent, true)?)?;
    }
    Ok(())
}
