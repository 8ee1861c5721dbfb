//! The `sys.monitoring` hook. Install and remove it with the control lock held.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::builtins::{self, Builtin};
use super::engine::{HookKind, Options};
use super::interpreter::State;
use super::{contain, events, setprofile};
use crate::recorder::Entry;

const NAME: &str = "yappi_rs";
/// Debuggers take 0, coverage tools the first free one from 1, and cProfile needs 2.
const TOOL_IDS: [i32; 6] = [4, 3, 5, 1, 0, 2];
const NO_TOOL: i32 = -1;

static TOOL: AtomicI32 = AtomicI32::new(NO_TOOL);
static GLOBAL_EVENTS: AtomicU32 = AtomicU32::new(0);

/// The interpreter calls callbacks through borrowed references, so these live for ever.
struct Statics {
    monitoring: Py<PyAny>,
    callbacks: Vec<(u32, Py<PyAny>)>,
    scouts: Vec<(u32, Py<PyAny>)>,
    /// The code that has events of its own switched on.
    watched: Py<PyList>,
}

static STATICS: OnceLock<Statics> = OnceLock::new();

mod event {
    pub const START: u32 = 1 << 0;
    pub const RESUME: u32 = 1 << 1;
    pub const RETURN: u32 = 1 << 2;
    pub const YIELD: u32 = 1 << 3;
    pub const CALL: u32 = 1 << 4;
    pub const LINE: u32 = 1 << 5;
    /// These four were renumbered in 3.14, when two events were added before them.
    const SHIFT: u32 = if cfg!(Py_3_14) { 1 } else { 0 };
    pub const UNWIND: u32 = 1 << (12 + SHIFT);
    pub const THROW: u32 = 1 << (13 + SHIFT);
    pub const C_RETURN: u32 = 1 << (15 + SHIFT);
    pub const C_RAISE: u32 = 1 << (16 + SHIFT);

    pub const STEPS: u32 = START | RESUME | RETURN | YIELD;
}

/// A callback that hands the interpreter's first `N` arguments to `$body`.
macro_rules! callback {
    (|$state:ident, $arguments:pat_param| $body:expr) => {{
        unsafe extern "C" fn vectorcall(
            _callable: *mut PyObject,
            arguments: *const *mut PyObject,
            count: usize,
            _keywords: *mut PyObject,
        ) -> *mut PyObject {
            // SAFETY: vectorcall's contract: the thread is attached, and there are `count` live
            // arguments. `None` is immortal, so needs no new reference.
            let ($state, arguments, none) = unsafe {
                let count = ffi::PyVectorcall_NARGS(count) as usize;
                let given =
                    if count == 0 { &[] } else { std::slice::from_raw_parts(arguments, count) };
                (State::current(), given, ffi::Py_None())
            };
            if let Some(&$arguments) = arguments.first_chunk() {
                contain(|| $body);
            }
            none
        }
        vectorcall as ffi::vectorcallfunc
    }};
}

fn statics(py: Python<'_>) -> PyResult<&'static Statics> {
    if let Some(statics) = STATICS.get() {
        return Ok(statics);
    }
    let exit = callback!(|state, [code]| events::exit(state, state.activation(code)));
    let builtin_exit = callback!(|state, [_, _, callable]| {
        // SAFETY: the arguments outlive the callback.
        unsafe { Builtin::of(callable) }.into_iter().for_each(|it| builtins::exit(state, it));
    });
    let callbacks = [
        (event::START, callback!(|state, [code]| events::entry(state, code, || Entry::First))),
        (event::RESUME, callback!(|state, [code]| events::entry(state, code, || Entry::Resumed))),
        (event::THROW, callback!(|state, [code]| events::entry(state, code, || Entry::Thrown))),
        (event::RETURN, exit),
        (event::UNWIND, exit),
        (
            event::YIELD,
            callback!(|state, [code, _, value]| {
                // SAFETY: the arguments outlive the callback.
                unsafe { events::suspension(state, code, value) }
            }),
        ),
        (
            event::CALL,
            callback!(|state, [_, _, callable]| {
                // SAFETY: the arguments outlive the callback.
                unsafe { Builtin::of(callable) }
                    .into_iter()
                    .for_each(|it| builtins::entry(state, it));
            }),
        ),
        (event::C_RETURN, builtin_exit),
        (event::C_RAISE, builtin_exit),
        (
            event::LINE,
            callback!(|state, [_, line]| {
                // SAFETY: the arguments outlive the callback, and the interpreter passes an int.
                events::line(state, unsafe { ffi::PyLong_AsLong(line) } as u32);
            }),
        ),
    ];
    let scouts = [
        (event::START, callback!(|state, [code]| setprofile::scout(state, code, Entry::First))),
        (event::RESUME, callback!(|state, [code]| setprofile::scout(state, code, Entry::Resumed))),
    ];
    let objects = |table: &[(u32, ffi::vectorcallfunc)]| -> PyResult<Vec<_>> {
        table.iter().map(|&(event, function)| Ok((event, callable(py, function)?))).collect()
    };
    let statics = Statics {
        monitoring: py.import("sys")?.getattr("monitoring")?.unbind(),
        callbacks: objects(&callbacks)?,
        scouts: objects(&scouts)?,
        watched: PyList::empty(py).unbind(),
    };
    Ok(STATICS.get_or_init(|| statics))
}

/// A builtin function that is called straight through `function`. That skips the usual recursion
/// check, which could raise into the program.
fn callable(py: Python<'_>, function: ffi::vectorcallfunc) -> PyResult<Py<PyAny>> {
    let object =
        pyo3::types::PyCFunction::new_closure(py, Some(c"yappi_rs_hook"), None, |_, _| ())?;
    // SAFETY: the object is a builtin function that no other thread has seen.
    unsafe { (*object.as_ptr().cast::<ffi::PyCFunctionObject>()).vectorcall = Some(function) };
    Ok(object.into_any().unbind())
}

pub fn install(py: Python<'_>, options: &Options, every_call: bool) -> PyResult<()> {
    let statics = statics(py)?;
    let monitoring = statics.monitoring.bind(py);
    let is_claimed = |id: &i32| monitoring.call_method1("use_tool_id", (*id, NAME)).is_ok();
    let tool = TOOL_IDS.into_iter().find(is_claimed).ok_or_else(|| {
        PyRuntimeError::new_err("other tools use all six sys.monitoring tool ids")
    })?;
    TOOL.store(tool, Relaxed);
    let scouting = every_call && options.hook == HookKind::SetProfile;
    let scouts = statics.scouts.iter().filter(|_| scouting);
    for (event, callback) in statics.callbacks.iter().chain(scouts) {
        monitoring.call_method1("register_callback", (tool, *event, callback))?;
    }
    let events = match (scouting, every_call) {
        (true, _) => event::START | event::RESUME,
        (_, true) if options.builtins => event::STEPS | event::THROW | event::UNWIND | event::CALL,
        (_, true) => event::STEPS | event::THROW | event::UNWIND,
        // These two cannot be asked for code by code.
        _ => event::THROW | event::UNWIND,
    };
    options.lines.codes.values().try_for_each(|code| watch_lines(code.bind(py), options))?;
    monitoring.call_method1("set_events", (tool, events))?;
    GLOBAL_EVENTS.store(events, Relaxed);
    Ok(())
}

pub fn watch_lines(code: &Bound<'_, PyAny>, options: &Options) -> PyResult<()> {
    let (py, tool) = (code.py(), TOOL.load(Relaxed));
    let statics = statics(py)?;
    let steps = if options.sees_every_call() { 0 } else { event::STEPS };
    statics.monitoring.call_method1(py, "set_local_events", (tool, code, event::LINE | steps))?;
    statics.watched.bind(py).append(code)
}

/// Whether another tool has taken our id or changed our events.
pub fn is_displaced(py: Python<'_>) -> PyResult<bool> {
    let tool = TOOL.load(Relaxed);
    if tool == NO_TOOL {
        return Ok(false);
    }
    let ask = |question| statics(py)?.monitoring.bind(py).call_method1(question, (tool,));
    Ok(!ask("get_tool")?.eq(NAME)? || !ask("get_events")?.eq(GLOBAL_EVENTS.load(Relaxed))?)
}

/// Says whether another tool had interfered.
pub fn remove(py: Python<'_>) -> PyResult<bool> {
    let mut displaced = is_displaced(py)?;
    let tool = TOOL.swap(NO_TOOL, Relaxed);
    if tool == NO_TOOL {
        return Ok(false);
    }
    let statics = statics(py)?;
    let (monitoring, watched) = (statics.monitoring.bind(py), statics.watched.bind(py));
    let codes = watched.get_slice(0, watched.len());
    watched.del_slice(0, codes.len())?;
    // If the id was only freed, our callbacks may still be firing: take it back to remove them.
    let is_ours = monitoring.call_method1("get_tool", (tool,))?.eq(NAME)?;
    if !is_ours && monitoring.call_method1("use_tool_id", (tool, NAME)).is_err() {
        return Ok(true);
    }
    monitoring.call_method1("set_events", (tool, 0))?;
    for code in codes {
        monitoring.call_method1("set_local_events", (tool, code, 0))?;
    }
    for (event, _) in &statics.callbacks {
        let found = monitoring.call_method1("register_callback", (tool, *event, py.None()))?;
        displaced |= !statics.callbacks.iter().chain(&statics.scouts).any(|(_, it)| found.is(it));
    }
    monitoring.call_method1("free_tool_id", (tool,))?;
    Ok(displaced)
}
