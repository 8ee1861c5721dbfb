//! Light mode's events. Each is recorded as usual, and says whether the interpreter need never report
//! it again.
//!
//! Code is hidden only while no call of it is open, and only hidden code is silenced, so no recorded
//! call can miss its exit. The GIL makes that check and the hiding one step. Without a GIL nothing is
//! silenced: the interpreter may act on a `DISABLE` at any later time, even after it has been undone.

use std::cell::Cell;

use pyo3::prelude::*;
use yrs_model::{Function, Role};
use yrs_recorder::{Activation, Entry, Event, EventKind, Verdict};

use super::calls;
use crate::hook::attribution::{if_steady, refresh};
use crate::hook::cpython::{State, tool};
use crate::hook::state::{Recording, engine};
use crate::hook::tables::{CodeInfo, Traits};

const CAN_SILENCE: bool = cfg!(not(Py_GIL_DISABLED));

#[derive(Clone, Copy)]
enum Outcome {
    Nothing,
    Hidden,
    FrequentAndTiny(CodeInfo),
}

#[inline(always)]
pub fn entry(state: State<'_>, code: Borrowed<'_, '_, PyAny>, how: Entry) -> bool {
    calls::entry(state, code, || how) && CAN_SILENCE && is_off(&code)
}

#[inline(always)]
pub fn exit(state: State<'_>, code: Borrowed<'_, '_, PyAny>) -> bool {
    let at = state.activation(code.as_ptr().addr());
    if let Some(outcome) = if_steady(state, |recording| buffer_exit(recording, at)) {
        return conclude(state, &code, outcome);
    }
    let found = Cell::new(Outcome::Nothing);
    calls::watched_exit(state, at, &|recording| found.set(examine(recording, at, None)));
    conclude(state, &code, found.get())
}

/// Buffers an exit, unless the call must be examined on the stack.
#[inline(always)]
fn buffer_exit(recording: &mut Recording, at: Activation) -> Option<Outcome> {
    let info = recording.code(at.code).filter(|it| !it.traits().has(Traits::HIDDEN))?;
    if !info.traits().has(Traits::ON_TRIAL) {
        recording.clocked.record(Event::of(EventKind::Exit, at));
        return Some(Outcome::Nothing);
    }
    let statistics = recording.tables.call_statistics.of(info.function())?;
    let is_due = statistics.add_verdict(Verdict::Tiny(recording.clocked.try_exit_tiny_call(at)?));
    Some(if is_due { Outcome::FrequentAndTiny(info) } else { Outcome::Nothing })
}

#[inline(always)]
pub fn suspension(
    state: State<'_>,
    code: Borrowed<'_, '_, PyAny>,
    value: &Bound<'_, PyAny>,
) -> bool {
    let (at, found) = (state.activation(code.as_ptr().addr()), Cell::new(Outcome::Nothing));
    calls::watched_suspension(state, at, value, &|it| found.set(examine(it, at, Some(value))));
    conclude(state, &code, found.get())
}

/// A call is about to end, or with a `yielded` value a step.
#[inline(always)]
fn examine(
    recording: &mut Recording,
    at: Activation,
    yielded: Option<&Bound<'_, PyAny>>,
) -> Outcome {
    let Some(info) = recording.code(at.code) else { return Outcome::Nothing };
    if info.is_hidden_user_code() {
        // Without a GIL, a step can begin just as its code is hidden, and nothing else would end it.
        let (recorder, now) = recording.last();
        if yielded.is_some() {
            recorder.exit_innermost(at, now);
        }
        return Outcome::Hidden;
    }
    let is_due = info.traits().has(Traits::ON_TRIAL)
        && give_verdict(recording, (at, info), yielded) == Some(true);
    // A coroutine is switched off only as it returns. Between two of a task's suspensions, that would end their chain.
    match is_due && !(info.traits().has(Traits::AWAITS) && yielded.is_some()) {
        true => Outcome::FrequentAndTiny(info),
        false => Outcome::Nothing,
    }
}

/// Says whether the function is now to be switched off.
#[inline(never)]
fn give_verdict(
    recording: &mut Recording,
    (at, info): (Activation, CodeInfo),
    yielded: Option<&Bound<'_, PyAny>>,
) -> Option<bool> {
    if recording.tables.call_statistics.of(info.function()).is_none() {
        recording.tables.codes.keep(at.code);
        return None;
    }
    let (recorder, now) = recording.last();
    let verdict = recorder.verdict(at, yielded.is_some_and(|it| !it.is_none()), now)?;
    let awaits = info.traits().has(Traits::AWAITS);
    let caller = if awaits { recorder.caller() } else { recorder.caller_near_root() };
    let is_for_task =
        !awaits && !matches!(verdict, Verdict::Tiny(_)) && recorder.has_stepped_task();
    let (is_recursing, direct_caller) = (!awaits && recorder.is_recursing(), recorder.caller());
    let tables = &recording.tables;
    let function = |id| tables.catalog.functions.get(id);
    let is_library = |id| tables.call_statistics.is_library(id, || function(id).is_library());
    // What a task does is booked to the task's own calls, so it is no reason to keep the loop's call beneath them.
    if is_for_task && is_library(info.function()) {
        return None;
    }
    let is_needed = || match awaits {
        // The user's coroutines, and those that they await directly, name the wait and may become tasks.
        true => !caller.into_iter().chain([info.function()]).all(|it| function(it).is_library()),
        // The function is the target of a thread or of a pool's job, which a library may have wrapped.
        false => caller.map(function).is_some_and(|it| {
            it.role() == Role::Runner || it.is_library() && !function(info.function()).is_library()
        }),
    };
    let is_needed = (awaits || caller.is_some())
        && tables.call_statistics.is_needed_under(caller, info.function(), is_needed);
    let verdict = if is_needed { Verdict::Needed } else { verdict };
    let statistics = tables.call_statistics.of(info.function())?;
    let is_within_library = || direct_caller.into_iter().chain([info.function()]).all(is_library);
    Some(match verdict {
        _ if awaits => statistics.add_coroutine_verdict(verdict, yielded.is_some()),
        // The outermost call of a recursion has the time of all the others.
        Verdict::Tiny(_) | Verdict::Long(_) if is_recursing && is_library(info.function()) => {
            statistics.add_verdict(Verdict::Tiny(0))
        }
        Verdict::Long(time) if direct_caller.is_some() && is_within_library() => {
            statistics.add_recursion(time)
        }
        // A fast machine can end a recursion of thousands of calls before it counts as long.
        Verdict::Tiny(time)
            if statistics.may_hold_recursion(time)
                && direct_caller.is_some()
                && is_within_library() =>
        {
            statistics.add_recursion(time)
        }
        _ => statistics.add_verdict(verdict),
    })
}

#[inline(always)]
fn conclude(state: State<'_>, code: &Bound<'_, PyAny>, finding: Outcome) -> bool {
    match finding {
        Outcome::Nothing => false,
        Outcome::Hidden => CAN_SILENCE && is_off(code),
        Outcome::FrequentAndTiny(info) => {
            switch_off(state, code, info);
            false
        }
    }
}

#[cold]
fn is_off(code: &Bound<'_, PyAny>) -> bool {
    engine().with_switched_off(|off, _| off.may_grow && off.codes.contains(&code.as_ptr().addr()))
}

/// Latency analysis needs these functions, however often they have found nothing to wait for.
fn is_for_waiting(function: &Function) -> bool {
    !matches!(function.role(), Role::None | Role::Internal)
        || function.module.as_bytes() == b"selectors"
}

#[cold]
fn switch_off(state: State<'_>, code: &Bound<'_, PyAny>, info: CodeInfo) -> Option<()> {
    let (active, address) = (refresh(state, false)?, code.as_ptr().addr());
    let (store, tables) = (active.store()?, &active.tables);
    // The store may have been replaced since the call statistics were gathered.
    tables.codes.get(address).filter(|&it| it == info)?;
    let statistics = tables.call_statistics.of(info.function())?;
    let function = tables.catalog.functions.get(info.function());
    if is_for_waiting(&function) {
        statistics.keep();
        return None;
    }
    let is_open_here = active.visit(state, |it| it.recorder().has_open_call_of(address))?;
    if is_open_here || store.has_open_call_of(state.py, address) {
        return None;
    }
    if CAN_SILENCE {
        tool::note_silenced(code)?;
    }
    let is_off = engine().with_switched_off(|off, current| {
        let is_allowed = off.may_grow && current.is_some_and(|it| std::ptr::eq(it, &**tables));
        if is_allowed {
            off.codes.insert(address);
            off.functions.insert(function.clone());
            tables.catalog.switched_off.lock().insert(function);
            tables.codes.hide(address);
            statistics.close();
        }
        is_allowed
    });
    if is_off && info.traits().has(Traits::AWAITS) {
        store.for_each_recorder(state.py, |_, recorder, now| {
            recorder.end_suspended_calls_of(address, now)
        });
    }
    Some(())
}
