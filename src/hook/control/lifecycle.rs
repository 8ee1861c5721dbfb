//! Starting, stopping and clearing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pyo3::prelude::*;

use super::{health, reading};
use crate::error::Error;
use crate::hook::attribution::{greenlets, refresh, threads};
use crate::hook::cpython::{State, code_watch, greenlet, support};
use crate::hook::sources;
use crate::hook::state::{Store, engine};
use crate::hook::tables::{Options, Settings};
use crate::recorder::Wanted;

/// Keeps `options` to the calling thread, or to the calling greenlet.
pub fn restrict(py: Python<'_>, options: &mut Options, to_thread: bool, to_greenlet: bool) {
    let to_greenlet = to_greenlet && engine().settings().greenlet_backend;
    let greenlet = to_greenlet.then(|| greenlet::current(py)).flatten();
    options.only_greenlet = greenlet.map(|greenlet| greenlet.as_ptr() as usize);
    options.only_thread = (to_thread || to_greenlet).then(|| State::of(py).id());
}

/// Does nothing if recording is already on, unless it is on only for captures.
pub fn start(py: Python<'_>, mut options: Options, before_program: bool) -> PyResult<()> {
    static CODE_RULES: AtomicU64 = AtomicU64::new(1);
    let (engine, state) = (engine(), State::of(py));
    // This runs Python code, and so signal handlers, which must not get between the check and the start.
    let process = support::describe_process(py)?;
    let Some(_control) = engine.control(py) else { return Ok(()) };
    match &engine.settings().running {
        Some(running) if running.captures_only => stop(py)?,
        Some(_) if options.singles_out_code() => {
            let message =
                "already running; call stop() before choosing probes_only, lines or instances";
            return Err(Error::Usage(message.into()).into());
        }
        Some(_) => return Ok(()),
        None => {}
    }
    code_watch::start(py, on_code_freed)?;
    engine.set_process(process);
    if options.singles_out_code() {
        options.code_rules = CODE_RULES.fetch_add(1, Relaxed);
    }
    if let Some(store) = engine.store() {
        store.ledger.set_limits(options.limits);
        store.is_incidental.fetch_and(options.captures_only, Relaxed);
        store.tables.codes.follow(options.code_rules);
    }
    if !options.captures_only {
        engine.captures.lock().values().for_each(|(capture, _)| capture.share_with_session());
    }
    // So that the thread that starts the first session is context 0, as in yappi.
    threads::attach(state);
    let options = Arc::new(options);
    engine.change(py, |settings| settings.running = Some(options.clone()));
    engine.store().inspect(|store| store.tables.before_program.store(before_program, Relaxed));
    if let Err(error) = state.untraced(|| sources::install(state, &options)) {
        stop(py)?;
        return Err(error);
    }
    refresh(state, false);
    Ok(())
}

fn on_code_freed(address: usize) {
    engine().with_tables(|tables| tables.codes.forget(address));
}

pub fn stop(py: Python<'_>) -> PyResult<()> {
    let (engine, state) = (engine(), State::of(py));
    let Some(_control) = engine.control(py) else { return Ok(()) };
    let Some(options) = engine.settings().running.clone() else { return Ok(()) };
    refresh(state, false);
    let store = engine.store();
    engine.change(py, |settings| settings.running = None);
    store.iter().for_each(|store| pause(py, store));
    let displaced = sources::remove(state)?;
    greenlets::stop_tracing(state);
    if let Some(store) = store {
        reading::name_contexts(py, &store, true);
        health::report_problems(py, &store, displaced);
    }
    health::report_unused_targets(py, &options);
    Ok(())
}

fn pause(py: Python<'_>, store: &Store) {
    for thread in store.threads() {
        if let Some(recording) = thread.lock(py).recording_in(&store.tables) {
            let (recorder, now) = recording.now();
            recorder.pause(now);
        }
    }
    store.orphans.iter_mut().for_each(|mut orphan| orphan.awaiting = false);
}

/// Ends the session. If recording is on, a new one begins.
pub fn clear(py: Python<'_>) -> PyResult<()> {
    let engine = engine();
    let Some(_control) = engine.control(py) else { return Ok(()) };
    let has_captures = !engine.captures.lock().is_empty();
    if let Some(store) = engine.store().filter(|_| has_captures) {
        reading::name_contexts(py, &store, false);
    }
    let Some(store) = engine.take_store() else { return Ok(()) };
    store.tables.are_discarded.store(true, SeqCst);
    for thread in store.threads() {
        let mut live = thread.lock(py);
        if live.recording_in(&store.tables).is_none() {
            continue;
        }
        let (_settings, recording) = (live.replace_settings(None), live.replace_recording(None));
        drop(live);
        let Some(mut recording) = recording else { continue };
        if has_captures {
            let (recorder, now) = recording.now();
            recorder.pause(now);
            store.ledger.take(recorder, &Wanted::All, now)?;
        }
        recording.release(py);
    }
    refresh(State::of(py), false);
    Ok(())
}

/// Changes settings. `check` sees them first, with whether there is a session, and may refuse.
pub fn configure(
    py: Python<'_>,
    check: impl FnOnce(&Settings, bool) -> Result<(), Error>,
    change: impl FnOnce(&mut Settings),
) -> PyResult<()> {
    let engine = engine();
    let Some(_control) = engine.control(py) else { return Ok(()) };
    check(&engine.settings(), engine.store().is_some())?;
    engine.change(py, change);
    Ok(())
}
