//! Light mode's events. Each is recorded as usual, and says whether the interpreter need never report
//! it again.
//!
//! Code is switched off in three steps, so that no recorded call can miss its exit: it is hidden, no
//! recorder is found to have a call of it open, and only then are its exits silenced.

use std::cell::Cell;

use pyo3::prelude::*;

use super::calls;
use crate::hook::attribution::refresh;
use crate::hook::cpython::{State, tool};
use crate::hook::state::{Recording, Silence, engine};
use crate::hook::tables::CodeInfo;
use crate::profile::machinery::Duty;
use crate::recorder::{Activation, Entry};

#[derive(Clone, Copy)]
enum Finding {
    Nothing,
    Hidden,
    FrequentAndTiny(CodeInfo),
}

#[inline(always)]
pub fn entry(state: State<'_>, code: Borrowed<'_, '_, PyAny>, how: Entry) -> bool {
    let is_hidden = calls::entry(state, code, || how).is_some_and(CodeInfo::is_programs_and_hidden);
    is_hidden && may_silence(&code, Silence::Entries)
}

#[inline(always)]
pub fn exit(state: State<'_>, code: Borrowed<'_, '_, PyAny>) -> bool {
    let (at, found) = (state.activation(code.as_ptr().addr()), Cell::new(Finding::Nothing));
    calls::watched_exit(state, at, &|recording| found.set(examine(recording, at, false)));
    conclude(state, &code, found.get())
}

#[inline(always)]
pub fn suspension(
    state: State<'_>,
    code: Borrowed<'_, '_, PyAny>,
    value: &Bound<'_, PyAny>,
) -> bool {
    let (at, found) = (state.activation(code.as_ptr().addr()), Cell::new(Finding::Nothing));
    calls::watched_suspension(state, at, value, &|it| found.set(examine(it, at, true)));
    conclude(state, &code, found.get())
}

/// A call or a step is about to end.
#[inline(always)]
fn examine(recording: &mut Recording, at: Activation, is_suspending: bool) -> Finding {
    let Some(info) = recording.code(at.code) else { return Finding::Nothing };
    if info.is_programs_and_hidden() {
        // Without a GIL, a step can begin just as its code is hidden, and nothing else would end it.
        let (recorder, now) = recording.last();
        is_suspending.then(|| recorder.exit_innermost(at, now));
        return Finding::Hidden;
    }
    if !info.traits().may_be_switched_off()
        || recording.tables().trials.of(info.function()).is_none()
    {
        return Finding::Nothing;
    }
    let (recorder, now) = recording.last();
    let evidence = recorder.evidence(at, now);
    match evidence.zip(recording.tables().trials.of(info.function())) {
        Some((evidence, trial)) if trial.hear(evidence) => Finding::FrequentAndTiny(info),
        _ => Finding::Nothing,
    }
}

#[inline(always)]
fn conclude(state: State<'_>, code: &Bound<'_, PyAny>, finding: Finding) -> bool {
    match finding {
        Finding::Nothing => false,
        Finding::Hidden => may_silence(code, Silence::EntriesAndExits),
        Finding::FrequentAndTiny(info) => {
            switch_off(state, code, info);
            false
        }
    }
}

#[cold]
fn may_silence(code: &Bound<'_, PyAny>, events: Silence) -> bool {
    engine().with_switched_off(|off, _| off.may_silence(code.as_ptr().addr(), events))
}

#[cold]
fn switch_off(state: State<'_>, code: &Bound<'_, PyAny>, info: CodeInfo) -> Option<()> {
    let (active, address) = (refresh(state, false)?, code.as_ptr().addr());
    let (store, tables) = (active.store()?, &active.tables);
    // The store may be another than the one that held the trial.
    tables.codes.get(address).filter(|&it| it == info)?;
    let (trial, functions) = (tables.trials.of(info.function())?, &tables.catalog.functions);
    let (is_open_here, caller) = active.visit(state, |recording| {
        let recorder = recording.recorder();
        (recorder.has_open_call_of(address), recorder.innermost_function())
    })?;
    if caller.is_some_and(|it| functions.get(it).duty() == Duty::Runner) {
        trial.keep(); // It is what a thread or a pool was given to do.
        return None;
    }
    (!is_open_here && !store.has_open_call_of(state.py, address)).then_some(())?;

    let round = engine().with_switched_off(|off, _| off.round)?;
    tool::note_silenced(code)?;
    let function = functions.get(info.function());
    engine().with_switched_off(|off, current| {
        let is_current = current.is_some_and(|it| std::ptr::eq(it, &**tables));
        (is_current && off.round == Some(round)).then(|| {
            off.codes.insert(address, Silence::Entries);
            off.functions.insert(function.clone());
            tables.catalog.switched_off.lock().insert(function);
            tables.codes.hide(address);
        })
    })?;
    trial.begin_again();
    (!store.has_open_call_of(state.py, address)).then_some(())?;
    engine().with_switched_off(|off, _| {
        let events = off.codes.get_mut(&address).filter(|_| off.round == Some(round))?;
        *events = Silence::EntriesAndExits;
        Some(())
    })
}
