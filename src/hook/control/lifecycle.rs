//! Carries out changes: of what is recorded, of the settings and of the store. Hold the control lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use pyo3::prelude::*;
use yrs_model::FunctionKind;
use yrs_recorder::Wanted;

use super::{health, reading};
use crate::hook::attribution::{greenlets, labels, refresh, threads};
use crate::hook::cpython::{Fallible, State, code_watch};
use crate::hook::sources::{self, probes};
use crate::hook::state::budget::Terms;
use crate::hook::state::{Problem, Store, engine};
use crate::hook::tables::{Options, SubscriberKind, Subscription};

/// With `options`, recording goes on or begins, unless a budget wants it to rest. Without, it stops.
pub fn apply(
    state: State<'_>,
    subscriptions: Vec<Subscription>,
    options: Option<Arc<Options>>,
    terms: Option<Terms>,
) -> Fallible<()> {
    let (before, budget_before) = (engine().settings(), engine().budget());
    engine().set_budget(terms);
    let is_same = |a: &Subscription, b: &Subscription| {
        (a.id, a.kind) == (b.id, b.kind) && Arc::ptr_eq(&a.options, &b.options)
    };
    let has_same_subscriptions = subscriptions.len() == before.subscriptions.len()
        && subscriptions.iter().zip(&before.subscriptions).all(|(a, b)| is_same(a, b));
    if let Some(store) = engine().store() {
        health::note_lacks(Some(state.py), &store);
    }
    let extent = |options: &Option<Arc<Options>>| options.as_deref().map(Options::extent);
    let budget = engine().budget().or(budget_before);
    let is_resting = terms.and(budget.as_ref()).is_some_and(|it| !it.controller().wants_hooks());
    let (running, resting) = if is_resting { (None, options) } else { (options, None) };
    if has_same_subscriptions && extent(&running) == extent(&before.running) {
        return Ok(());
    }
    let finds_requests =
        |it: &Subscription| it.options.budget.is_some() && it.options.finds_requests;
    sources::follow_entry_points(state.py, subscriptions.iter().any(finds_requests))?;
    // A burst changes no account.
    let is_burst = has_same_subscriptions && terms.is_some();
    let note_hooks = |are_on| budget.iter().for_each(|it| it.controller().note_hooks(are_on));
    let Some(options) = running else {
        note_hooks(false);
        return switch_off(state, subscriptions, resting, is_burst);
    };
    switch_on(state, subscriptions, options.clone(), is_burst)?;
    note_hooks(engine().is_recording() && !sources::is_refused(&options));
    Ok(())
}

fn switch_on(
    state: State<'_>,
    subscriptions: Vec<Subscription>,
    options: Arc<Options>,
    is_burst: bool,
) -> Fallible<()> {
    let (py, engine) = (state.py, engine());
    code_watch::start(py, on_code_freed)?;
    // So that the thread that starts the first session is context 0, as in yappi.
    threads::attach(state);
    // No Python code runs from here until the settings have changed.
    let before = engine.settings().running.clone();
    let has_same_hooks = before.as_ref().is_some_and(|before| before.needs_same_hooks(&options));
    if !has_same_hooks {
        end_light_mode(py, engine.store().as_deref())?;
    }
    if let Some(store) = engine.store().filter(|_| !is_burst) {
        store.follow(py, &subscriptions, &options)?;
    }
    engine.change(py, |it| {
        (it.subscriptions, it.running, it.resting) = (subscriptions, Some(options.clone()), None)
    });
    if options.is_light {
        engine.with_switched_off(|off, _| off.may_grow = true);
    }
    if !has_same_hooks {
        state.untraced(|| follow_options(state))?;
        if sources::is_refused(&options)
            && let Some(store) = engine.store()
        {
            store.problems.note(Problem::HookRefused);
        }
        if let Some((before, store)) = before.zip(engine.store()) {
            end_unreported_calls(py, &store, &before, &options);
        }
    }
    refresh(state, false);
    Ok(())
}

/// Installing hooks can run Python code, such as an audit hook, which can change the options again.
pub fn follow_options(state: State<'_>) -> Fallible<()> {
    let mut installed: Option<Arc<Options>> = None;
    loop {
        match engine().settings().running.clone() {
            Some(it) if installed.as_ref().is_some_and(|done| Arc::ptr_eq(done, &it)) => {
                break Ok(());
            }
            Some(options) => sources::install(state, installed.insert(options))?,
            None => break Ok(sources::remove(state).map(drop)?),
        }
    }
}

fn on_code_freed(address: usize) {
    engine().with_switched_off(|off, tables| {
        off.codes.remove(&address);
        if let Some(tables) = tables {
            tables.codes.forget(address);
        }
    });
}

/// Recording goes on, but sees less than it did: ends the open calls whose exits it would miss.
fn end_unreported_calls(py: Python<'_>, store: &Store, before: &Options, options: &Options) {
    let loses_builtins = before.builtins && !options.builtins;
    let loses_calls = options.probes_only && before.code_rules != options.code_rules;
    let is_unreported = |activation, function| match loses_calls {
        true => !probes::is_probed(activation),
        false => store.tables.catalog.functions.get(function).kind == FunctionKind::Builtin,
    };
    store.for_each_recorder(py, |thread, recorder, now| {
        if options.only_thread.is_some_and(|only| only != thread.state_id) {
            recorder.pause(now);
        } else if !recorder.sums.is_paused() && (loses_builtins || loses_calls) {
            recorder.end_unreported(is_unreported, now);
        }
        if !options.sees_every_call() {
            *recorder.muted_by() = None;
        }
    });
}

/// `resting` is for a budget's next burst.
fn switch_off(
    state: State<'_>,
    subscriptions: Vec<Subscription>,
    resting: Option<Arc<Options>>,
    is_burst: bool,
) -> Fallible<()> {
    let (py, engine) = (state.py, engine());
    let store = engine.store();
    // What a remote subscriber's profile lacks is noted in that profile, and is no concern of the program's.
    let should_warn = !engine.settings().has_subscriber(SubscriberKind::Remote);
    engine.change(py, |it| {
        (it.subscriptions, it.running, it.resting) = (subscriptions.clone(), None, resting.clone())
    });
    if let Some(store) = &store {
        store.pause(py);
    }
    if let Some((store, options)) = engine.store().zip(resting).filter(|_| !is_burst) {
        store.follow(py, &subscriptions, &options)?;
    }
    labels::note_stop();
    end_light_mode(py, store.as_deref())?;
    let displaced = sources::remove(state)?;
    greenlets::stop_tracing(state);
    if let Some(store) = store {
        reading::name_contexts(py, &store, store.threads(), true);
        if should_warn {
            health::report_problems(py, &store, displaced);
        }
    }
    Ok(())
}

/// If recording is on, a new store takes its place.
pub fn discard_store(py: Python<'_>, store: &Arc<Store>) -> Fallible<()> {
    let has_shares = !engine().shares.is_empty();
    if has_shares {
        reading::name_contexts(py, store, store.threads(), false);
    }
    engine().forget_store(store);
    store.tables.are_discarded.store(true, SeqCst);
    let subscribers: Vec<_> = store.ledger().subscribers().collect();
    for subscriber in subscribers {
        store.ledger().close(subscriber);
    }
    for thread in store.threads() {
        let mut live = thread.lock(py);
        if live.recording_in(&store.tables).is_none() {
            continue;
        }
        let (_settings, recording) = (live.replace_settings(None), live.replace_recording(None));
        drop(live);
        let Some(mut recording) = recording else { continue };
        if has_shares {
            let (recorder, now) = recording.now();
            let partitions = recorder.sums.partitions(&Wanted::All);
            store.ledger().flush((recorder, now), &partitions)?;
        }
        recording.release(py);
    }
    refresh(State::of(py), false);
    Ok(())
}

/// Switches on again all the code that light mode has switched off.
fn end_light_mode(py: Python<'_>, store: Option<&Store>) -> Fallible<()> {
    sources::end_silence(py)?;
    engine().with_switched_off(|off, tables| {
        let codes = std::mem::take(off).codes;
        let Some(tables) = tables else { return };
        for code in codes {
            tables.codes.forget(code);
        }
    });
    // A reader may hold the ledger for long, so lock it only if needed.
    let store = store.filter(|it| !it.tables.catalog.switched_off.lock().is_empty());
    Ok(store.map_or(Ok(()), |store| store.ledger().note_that_all_is_on())?)
}
