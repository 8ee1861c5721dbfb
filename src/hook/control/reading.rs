//! Reads profiles out of the running session: snapshots, tags and captures.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use super::engine::{Options, engine};
use super::interpreter::State;
use super::store::Store;
use super::{control, marks, names, refresh};
use crate::error::{Error, Result};
use crate::ledger::OwnedStrand;
use crate::profile::{Merger, Profile, SessionId};
use crate::recorder::{Capture, Marks, Part, Wanted};

/// Sweeping up after closed captures visits every strand, so it is done only this often at most.
const CLOSES_PER_SWEEP: usize = 256;

pub fn session_id() -> Option<SessionId> {
    engine().session().map(|session| session.ledger.session.id)
}

pub fn removals() -> usize {
    engine().session().map_or(0, |session| session.removals.load(Relaxed))
}

pub fn heap_bytes(py: Python<'_>) -> usize {
    engine().session().map_or(0, |session| session.heap_bytes(py))
}

/// Picks up the names that live threads have now.
pub(super) fn name_contexts(py: Python<'_>, session: &Store, with_greenlets: bool) {
    let greenlet_backend = engine().settings().greenlet_backend;
    for thread in session.threads().into_iter().filter(|thread| !thread.has_ended()) {
        names::describe_thread(py, session, &thread, greenlet_backend);
        let mut live = thread.live.lock(py);
        let recording = live.recording_in(session).filter(|_| with_greenlets);
        let greenlets: Vec<_> = recording.iter().flat_map(|it| it.greenlets.all()).collect();
        drop(live);
        for greenlet in greenlets {
            let object = names::thread_object(py, greenlet.address as u64);
            object.inspect(|object| names::name_after(session, greenlet.context, object));
        }
    }
}

/// The caller holds the archive's lock.
fn from_recorders(
    py: Python<'_>,
    session: &Store,
    wanted: &Wanted,
    take: bool,
) -> Result<Vec<OwnedStrand>> {
    let mut work = Vec::new();
    for thread in session.threads() {
        let mut live = thread.live.lock(py);
        let Some(recording) = live.recording_in(session) else { continue };
        if matches!(wanted, Wanted::Only(_)) && recording.recorder.strands(wanted).is_empty() {
            continue;
        }
        let (now, recorder) = (recording.checkpoint(), &mut recording.recorder);
        work.extend(match take {
            true => session.ledger.take(recorder, wanted, now)?,
            false => session.ledger.copy(recorder, wanted, now),
        });
    }
    Ok(work)
}

/// With `take`, the work is removed from the session.
pub fn read(py: Python<'_>, wanted: &Wanted, take: bool) -> Result<Profile> {
    refresh::follow_marks(State::of(py));
    let clock = engine().settings().clock;
    let Some(session) = engine().session() else {
        return Ok(Profile { clock, ..Profile::default() });
    };
    control::check_health(py, &session);
    name_contexts(py, &session, matches!(wanted, Wanted::All));
    let mut archive = session.ledger.archive.lock();
    session.removals.fetch_add(take.into(), Relaxed);
    let mut work = if take { archive.take(wanted)? } else { archive.copy(wanted)? };
    work.extend(from_recorders(py, &session, wanted, take)?);
    Ok(Profile { clock, ..session.ledger.assemble(work)? })
}

/// Opens a capture, and gives the marks that puts work in it.
pub fn open_capture(py: Python<'_>, has_pending_tag: bool) -> PyResult<(Arc<Capture>, Marks)> {
    let engine = engine();
    let _control = engine.control(py);
    let running = engine.settings().running.clone();
    let is_private = running.as_ref().is_none_or(|options| options.captures_only);
    let outer = marks::with_current(py, Marks::clone);
    let capture = Capture::inside(&outer, is_private, has_pending_tag)
        .ok_or_else(|| Error::Usage("captures cannot be nested more than 254 deep".into()))?;
    if running.is_none() {
        control::start(py, Options { captures_only: true, ..Options::standard() })?;
    }
    engine.captures.lock().insert(capture.id, (capture.clone(), Merger::default()));
    let tag = outer.tag.filter(|_| !has_pending_tag);
    Ok((capture.clone(), Marks { tag, capture: Some(capture) }))
}

pub fn close_capture(py: Python<'_>, capture: &Arc<Capture>) -> PyResult<Profile> {
    let engine = engine();
    capture.close();
    refresh::follow_marks(State::of(py));
    // A forked child inherits the block, but not the parent's share of its work.
    engine
        .captures
        .lock()
        .entry(capture.id)
        .or_insert_with(|| (capture.clone(), Merger::default()));
    let _control = engine.control(py);
    let collected = engine.session().map_or(Ok(()), |session| collect(py, &session, capture));
    let (sum, was_last) = {
        let mut captures = engine.captures.lock();
        (captures.remove(&capture.id), captures.is_empty())
    };
    let settings = engine.settings();
    if was_last && settings.running.as_ref().is_some_and(|options| options.captures_only) {
        control::stop(py)?;
    }
    if was_last && engine.session().is_some_and(|session| session.is_incidental.load(Relaxed)) {
        control::clear(py)?;
    }
    collected?;
    Ok(Profile { clock: settings.clock, ..sum.map(|(_, sum)| sum.finish()).unwrap_or_default() })
}

/// Moves a capture's work to the archive, which gives the capture its share on the way.
fn collect(py: Python<'_>, session: &Store, capture: &Capture) -> Result<()> {
    control::check_health(py, session);
    name_contexts(py, session, false);
    let mut archive = session.ledger.archive.lock();
    archive.store(from_recorders(py, session, &Wanted::Only(Part::Capture(capture.id)), true)?)?;
    let open = engine().captures.lock().len();
    if session.captures_closed.fetch_add(1, Relaxed) >= CLOSES_PER_SWEEP.max(open) {
        session.captures_closed.store(0, Relaxed);
        archive.store(from_recorders(py, session, &Wanted::Spent, true)?)?;
    }
    Ok(())
}
