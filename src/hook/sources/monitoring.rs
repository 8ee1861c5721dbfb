//! The `sys.monitoring` hook. Light mode has callbacks of its own, so the exact mode pays nothing for it.

use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use yrs_recorder::Entry;

use super::setprofile;
use super::vectorcall::{callback, given, with_fast_path};
use crate::hook::cpython::objects::direct_callable;
use crate::hook::cpython::tool::{self, event};
use crate::hook::cpython::{Builtin, Raised, State, cheap_state, contain};
use crate::hook::events::{builtins, calls, fast, light, requests};
use crate::hook::tables::{HookKind, Options};

/// The interpreter calls callbacks through borrowed references, so these live for ever.
struct Callbacks {
    usual: Vec<(u32, Py<PyAny>)>,
    /// These replace the usual callbacks when the profile function does the recording.
    setprofile_entries: Vec<(u32, Py<PyAny>)>,
    /// These replace the usual callbacks in light mode.
    light: Vec<(u32, Py<PyAny>)>,
    /// These replace the usual callbacks while an exit may end a request.
    watched_exits: Vec<(u32, Py<PyAny>)>,
}

static CALLBACKS: OnceLock<Callbacks> = OnceLock::new();

#[inline(always)]
fn address(code: Borrowed<'_, '_, PyAny>) -> usize {
    code.as_ptr() as usize
}

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    use Entry::*;
    let start = with_fast_path!(
        fast::start,
        callback!(|state, [code]| calls::entry(state, code, || First))
    );
    let resume = with_fast_path!(
        fast::resume,
        callback!(|state, [code]| calls::entry(state, code, || Resumed))
    );
    let exit = with_fast_path!(
        fast::exit,
        callback!(|state, [code]| calls::exit(state, state.activation(address(code))))
    );
    let watched_exit = with_fast_path!(
        fast::exit_if_kept,
        callback!(|state, [code]| {
            requests::before_exit(state);
            calls::exit(state, state.activation(address(code)));
        })
    );
    let unwind = callback!(|state, [code]| {
        requests::before_exit(state);
        calls::note_raise(state, state.activation(address(code)));
        calls::exit(state, state.activation(address(code)));
    });
    let suspension = with_fast_path!(
        fast::suspension,
        callback!(|state, [code, _, value]| calls::suspension(state, address(code), &value))
    );
    let builtin_entry = callback!(try |state, [_, _, callable]| {
        Builtin::of(callable).map_or(Ok(()), |it| builtins::entry(state, it)).map(|()| false)
    });
    let builtin_exit = callback!(|state, [_, _, callable]| {
        if let Some(builtin) = Builtin::of(callable) {
            builtins::exit(state, builtin);
        }
    });
    let line = callback!(|state, [_, line]| {
        // SAFETY: the argument is alive, and the interpreter passes an int.
        calls::line(state, unsafe { ffi::PyLong_AsLong(line.as_ptr()) } as u32);
    });
    let usual = [
        (event::START, start),
        (event::RESUME, resume),
        (event::THROW, callback!(|state, [code]| calls::entry(state, code, || Thrown))),
        (event::RETURN, exit),
        (event::UNWIND, unwind),
        (event::YIELD, suspension),
        (event::CALL, builtin_entry),
        (event::C_RETURN, builtin_exit),
        (event::C_RAISE, builtin_exit),
        (event::LINE, line),
    ];
    let setprofile_entries = [
        (event::START, callback!(|state, [code]| setprofile::on_entry(state, code, First))),
        (event::RESUME, callback!(|state, [it]| setprofile::on_entry(state, it, Resumed))),
        (event::THROW, callback!(|state, [code]| setprofile::on_entry(state, code, Thrown))),
    ];
    let light_start = with_fast_path!(
        fast::start,
        callback!(try |state, [code]| Ok(light::entry(state, code, First)))
    );
    let light_resume = with_fast_path!(
        fast::resume,
        callback!(try |state, [code]| Ok(light::entry(state, code, Resumed)))
    );
    let light_exit = with_fast_path!(
        fast::exit_if_kept,
        callback!(try |state, [code]| {
            requests::before_exit(state);
            Ok(light::exit(state, code))
        })
    );
    let light_suspension = with_fast_path!(
        fast::suspension,
        callback!(try |state, [code, _, value]| Ok(light::suspension(state, code, &value)))
    );
    // Throwing and unwinding cannot be silenced.
    let light_unwind = callback!(|state, [code]| {
        requests::before_exit(state);
        calls::note_raise(state, state.activation(address(code)));
        light::exit(state, code);
    });
    let light = [
        (event::START, light_start),
        (event::RESUME, light_resume),
        (event::RETURN, light_exit),
        (event::UNWIND, light_unwind),
        (event::YIELD, light_suspension),
    ];
    let objects = |table: &[(u32, ffi::vectorcallfunc)]| -> PyResult<Vec<_>> {
        table.iter().map(|&(event, function)| Ok((event, direct_callable(py, function)?))).collect()
    };
    let (usual, setprofile_entries, light) =
        (objects(&usual)?, objects(&setprofile_entries)?, objects(&light)?);
    let watched_exits = objects(&[(event::RETURN, watched_exit)])?;
    let _ = CALLBACKS.set(Callbacks { usual, setprofile_entries, light, watched_exits });
    Ok(())
}

fn callbacks() -> &'static Callbacks {
    CALLBACKS.get().expect("set at import")
}

pub fn install(py: Python<'_>, options: &Options, watches_exits: bool) -> PyResult<()> {
    let every_call = options.sees_every_call();
    if !options.needs_hooks() {
        return remove(py).map(drop);
    }
    let uses_setprofile = every_call && options.hook == HookKind::SetProfile;
    tool::claim(py)?;
    let Callbacks { usual, setprofile_entries, light, watched_exits } = callbacks();
    let others = setprofile_entries
        .iter()
        .filter(|_| uses_setprofile)
        .chain(light.iter().filter(|_| options.is_light))
        .chain(watched_exits.iter().filter(|_| watches_exits));
    for (event, usual) in usual {
        let other = others.clone().find(|(its_event, _)| its_event == event);
        tool::register(*event, other.map_or(usual, |(_, it)| it).bind(py))?;
    }
    let events = match (uses_setprofile, every_call) {
        (true, _) => event::START | event::RESUME | event::THROW,
        (_, true) if options.builtins => event::STEPS | event::THROW | event::UNWIND | event::CALL,
        (_, true) => event::STEPS | event::THROW | event::UNWIND,
        // These two cannot be asked for code by code.
        _ => event::THROW | event::UNWIND,
    };
    // Code that was chosen by name is not known here, and keeps its events while any is.
    let lines = &options.lines;
    tool::unwatch_lines(py, |code| lines.named.is_empty() && !lines.codes.contains_key(&code))?;
    for code in lines.codes.values() {
        tool::watch_lines(code.bind(py), !every_call)?;
    }
    tool::set_events(py, events)
}

/// Says whether another tool had interfered.
pub fn remove(py: Python<'_>) -> PyResult<bool> {
    let Callbacks { usual, setprofile_entries, light, watched_exits } = callbacks();
    let is_ours = |found: &Bound<'_, PyAny>| {
        usual
            .iter()
            .chain(setprofile_entries)
            .chain(light)
            .chain(watched_exits)
            .any(|(_, it)| found.is(it))
    };
    tool::release(py, usual.iter().map(|(event, _)| *event), is_ours)
}
