//! Finds requests between a budget's bursts. A second `sys.monitoring` tool has events for the frameworks' few entry
//! points alone, so no other code is instrumented.

use std::sync::OnceLock;

use parking_lot::Mutex;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{LIBRARIES, Trigger};

use super::vectorcall::{callback, given};
use crate::hook::attribution::routing;
use crate::hook::cpython::local_tool::LocalTool;
use crate::hook::cpython::lookups::items;
use crate::hook::cpython::objects::{attribute, direct_callable, or_none, text};
use crate::hook::cpython::support::call_unseen;
use crate::hook::cpython::tool::{self, event};
use crate::hook::cpython::{Raised, State, code_watch, contain, door, strings};
use crate::hook::events::requests::{self, FINDER};

/// A function in the table of libraries that is a part of finding requests.
struct EntryPoint {
    module: &'static str,
    qualname: &'static str,
    trigger: Trigger,
}

struct Prepared {
    entry_points: Vec<EntryPoint>,
    /// The interpreter calls these through borrowed references, so they live for ever.
    callbacks: [(u32, Py<PyAny>); 3],
    /// `yappi_rs._entry_points.imported_code`.
    imported_code: Py<PyAny>,
}

static PREPARED: OnceLock<Prepared> = OnceLock::new();
static TOOL: LocalTool = LocalTool::new("yappi_rs requests");
/// By the address of each code object that has events, which this keeps alive. Only attached threads lock it.
static WATCHED: Mutex<FxHashMap<usize, (Py<PyAny>, Trigger)>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    let triggers = LIBRARIES.iter().flat_map(|it| it.triggers).filter(|(trigger, _)| {
        matches!(trigger, Trigger::Request(_) | Trigger::Routing | Trigger::Sent | Trigger::Closed)
    });
    let entry_points = triggers.flat_map(|&(trigger, names)| {
        let names = names.iter().filter_map(|it| it.split_once(':'));
        names.map(move |(module, qualname)| EntryPoint { module, qualname, trigger })
    });
    let start = direct_callable(py, callback!(|state, [code]| _ = on_start(state, &code)))?;
    let exit = direct_callable(py, callback!(|state, [code]| _ = on_exit(state, &code)))?;
    let _ = PREPARED.set(Prepared {
        entry_points: entry_points.collect(),
        callbacks: [
            (event::START, start),
            (event::RETURN, exit.clone_ref(py)),
            (event::UNWIND, exit),
        ],
        imported_code: door::import(py, c"yappi_rs._entry_points", c"imported_code")?.unbind(),
    });
    Ok(())
}

fn prepared() -> &'static Prepared {
    PREPARED.get().expect("set at import")
}

fn trigger_of(code: &Bound<'_, PyAny>) -> Option<Trigger> {
    WATCHED.lock().get(&code.as_ptr().addr()).map(|it| it.1)
}

fn on_start(state: State<'_>, code: &Bound<'_, PyAny>) -> Option<()> {
    match trigger_of(code)? {
        Trigger::Request(kind) => (FINDER.get()?.begin)(state, kind, state.frame()?),
        _ => routing::note_argument(state.frame()?),
    }
}

fn on_exit(state: State<'_>, code: &Bound<'_, PyAny>) -> Option<()> {
    (FINDER.get()?.exit)(
        state,
        trigger_of(code).filter(|&it| it != Trigger::Routing)?,
        state.frame()?,
    )
}

/// Hold the control lock.
pub fn switch(py: Python<'_>, is_wanted: bool) -> PyResult<()> {
    if is_wanted == TOOL.is_claimed() {
        return Ok(());
    }
    if !is_wanted {
        let watched = std::mem::take(&mut *WATCHED.lock());
        let released =
            TOOL.release(py, watched.values().map(|it| it.0.bind(py)), &prepared().callbacks);
        requests::note_entry_points(false);
        return released;
    }
    code_watch::report_created(py, |code| _ = watch_if_entry_point(code))?;
    TOOL.claim(py, &prepared().callbacks)?;
    requests::note_entry_points(true);
    for EntryPoint { module, qualname, .. } in &prepared().entry_points {
        let [module, qualname] = [module, qualname].map(|it| PyString::new(py, it).into_any());
        let found = call_unseen(prepared().imported_code.bind(py), [&module, &qualname]).ok();
        for code in found.as_ref().and_then(items).into_iter().flatten() {
            watch_if_entry_point(&code);
        }
    }
    Ok(())
}

/// New code does not belong to a module yet, so its file's name must stand for that.
fn watch_if_entry_point(code: &Bound<'_, PyAny>) -> Option<()> {
    let py = TOOL.is_claimed().then(|| code.py())?;
    let qualname = attribute(code, &strings().co_qualname)?.cast_into::<PyString>().ok()?;
    let is_in = |module: &str| {
        let file =
            text(&attribute(code, &strings().co_filename)?)?.to_unicode().replace(['/', '\\'], ".");
        Some(file.ends_with(&format!(".{module}.py")))
    };
    let is_it = |it: &&EntryPoint| qualname == it.qualname && is_in(it.module) == Some(true);
    let trigger = prepared().entry_points.iter().find(is_it)?.trigger;
    let events = match trigger {
        Trigger::Request(_) => event::START | event::RETURN,
        Trigger::Routing => event::START,
        _ => event::RETURN,
    };
    let _replaced = WATCHED.lock().insert(code.as_ptr().addr(), (code.clone().unbind(), trigger));
    // Unwinding cannot be asked for code by code.
    or_none(py, TOOL.watch(code, events, event::UNWIND))
}
