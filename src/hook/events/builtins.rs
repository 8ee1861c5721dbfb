//! Calls of functions and methods written in C.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::FunctionId;
use yrs_recorder::{Event, EventKind};

use super::calls;
use crate::hook::attribution::{Active, if_steady, refresh};
use crate::hook::cpython::support::{Raised, raise_queued};
use crate::hook::cpython::{Builtin, State};
use crate::hook::state::Recording;

/// Fails only with the exception of a signal handler that ran in one of the user's callbacks.
#[inline(always)]
pub fn entry(state: State<'_>, builtin: Builtin<'_, '_>) -> Result<(), Raised> {
    let done = if_steady(state, |recording| {
        let known = recording.builtins.get(builtin)?;
        enter(state, recording, builtin.address(), known);
        Some(())
    });
    if done.is_some() { Ok(()) } else { slow_entry(state, builtin) }
}

/// `id` is `None` for one of our own builtins, which is not recorded.
#[inline(always)]
fn enter(state: State<'_>, recording: &mut Recording, address: usize, id: Option<FunctionId>) {
    if let Some(id) = id {
        recording.enter(id.into(), state.activation(address));
    }
}

#[inline(never)]
fn slow_entry(state: State<'_>, builtin: Builtin<'_, '_>) -> Result<(), Raised> {
    let active = refresh(state, true);
    raise_queued(state.py)?;
    if let Some(active) = active {
        learn_and_enter(state, &active, builtin);
    }
    Ok(())
}

fn learn_and_enter(state: State<'_>, active: &Active, builtin: Builtin<'_, '_>) -> Option<()> {
    if !active.options.builtins || active.tables.before_program.load(Relaxed) {
        return None;
    }
    let known = active.record(state, |recording| recording.builtins.get(builtin))?;
    let id =
        known.unwrap_or_else(|| Some(active.tables.catalog.functions.intern(builtin.describe()?)));
    active.record(state, |recording| {
        if known.is_none() {
            recording.builtins.insert(builtin, id);
        }
        enter(state, recording, builtin.address(), id);
    })
}

#[inline(always)]
pub fn exit(state: State<'_>, builtin: Builtin<'_, '_>) {
    calls::record(state, false, |recording| {
        // Looking for one of our own builtins, which is never pushed, would cost a walk down the whole stack.
        if recording.builtins.get(builtin) != Some(None) {
            recording
                .clocked
                .record(Event::of(EventKind::Exit, state.activation(builtin.address())));
        }
    });
}
