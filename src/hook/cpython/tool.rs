//! Our `sys.monitoring` tool. Only one thread at a time may claim or release it.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyWeakrefReference};

use super::door;
use super::objects::{or_none, text, weak_reference};
use super::support::call_unseen;

const NAME: &str = "yappi_rs";
/// Debuggers take 0, coverage tools the first free one from 1, and cProfile needs 2.
const IDS: [i32; 6] = [4, 3, 5, 1, 0, 2];
pub(super) const UNCLAIMED: i32 = -1;

static ID: AtomicI32 = AtomicI32::new(UNCLAIMED);
static HAS_CALLBACKS: AtomicBool = AtomicBool::new(false);
static GLOBAL_EVENTS: AtomicU32 = AtomicU32::new(0);

/// The interpreter lets all tools together change their events 2^24 times in its life, and then raises
/// for each of them. After so many changes of ours, the events stay on between recordings.
const OUR_SHARE_OF_CHANGES: u32 = 1 << 22;
static CHANGES: AtomicU32 = AtomicU32::new(0);
/// The interpreter has refused a change, and will refuse every other.
static IS_EXHAUSTED: AtomicBool = AtomicBool::new(false);
/// Since recording was last switched, a refusal has left off some events that are wanted.
static LACKS_EVENTS: AtomicBool = AtomicBool::new(false);

pub mod event {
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

pub(super) struct Api {
    use_tool_id: Py<PyAny>,
    pub free_tool_id: Py<PyAny>,
    pub get_tool: Py<PyAny>,
    pub register_callback: Py<PyAny>,
    get_events: Py<PyAny>,
    pub set_events: Py<PyAny>,
    pub set_local_events: Py<PyAny>,
    restart_events: Py<PyAny>,
    disable: Py<PyAny>,
    /// Weak references to the code for which a callback may have returned `DISABLE`, by address.
    silenced: Py<PyDict>,
    /// The code that has events of its own switched on, by address.
    watched: Py<PyDict>,
}

static API: OnceLock<Api> = OnceLock::new();

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    let monitoring = door::import(py, c"sys", c"monitoring")?;
    let get = |name: &str| monitoring.getattr(name).map(Bound::unbind);
    let _ = API.set(Api {
        use_tool_id: get("use_tool_id")?,
        free_tool_id: get("free_tool_id")?,
        get_tool: get("get_tool")?,
        register_callback: get("register_callback")?,
        get_events: get("get_events")?,
        set_events: get("set_events")?,
        set_local_events: get("set_local_events")?,
        restart_events: get("restart_events")?,
        disable: get("DISABLE")?,
        silenced: PyDict::new(py).unbind(),
        watched: PyDict::new(py).unbind(),
    });
    Ok(())
}

pub(super) fn api() -> &'static Api {
    API.get().expect("set at import")
}

/// Calls one of the API's functions with the tool's id, and then these arguments.
macro_rules! ask {
    ($py:expr, $function:ident, $id:expr $(, $argument:expr)*) => {
        door::call(
            api().$function.bind($py),
            [&$id.into_bound_py_any($py)? $(, &$argument.into_bound_py_any($py)?)*],
        )
    };
}

pub(super) use ask;

fn claimed() -> Option<i32> {
    Some(ID.load(Relaxed)).filter(|&id| id != UNCLAIMED)
}

fn try_to_use(py: Python<'_>, id: i32, name: &str) -> PyResult<bool> {
    let arguments = [&id.into_bound_py_any(py)?, &name.into_bound_py_any(py)?];
    Ok(ask!(py, get_tool, id)?.is_none()
        && call_unseen(api().use_tool_id.bind(py), arguments).is_ok())
}

fn is_ours(py: Python<'_>, id: i32) -> PyResult<bool> {
    Ok(text(&ask!(py, get_tool, id)?).is_some_and(|name| name.as_bytes() == NAME.as_bytes()))
}

pub fn is_profilers_id_taken(py: Python<'_>) -> PyResult<bool> {
    const PROFILER_ID: i32 = 2;
    Ok(!ask!(py, get_tool, PROFILER_ID)?.is_none())
}

/// Takes an id, unless that has been done.
pub fn claim(py: Python<'_>) -> PyResult<()> {
    if claimed().is_none() {
        ID.store(claim_any(py, NAME)?, Relaxed);
    }
    Ok(())
}

pub(super) fn claim_any(py: Python<'_>, name: &str) -> PyResult<i32> {
    for id in IDS {
        if try_to_use(py, id, name)? {
            return Ok(id);
        }
    }
    Err(PyRuntimeError::new_err("other tools use all six sys.monitoring tool ids"))
}

pub fn register(event: u32, callback: &Bound<'_, PyAny>) -> PyResult<()> {
    let Some(id) = claimed() else { return Ok(()) };
    HAS_CALLBACKS.store(true, Relaxed);
    ask!(callback.py(), register_callback, id, event, callback).map(drop)
}

/// Says whether the interpreter's limit on changes allowed the call.
fn unless_exhausted(py: Python<'_>, outcome: PyResult<Bound<'_, PyAny>>) -> PyResult<bool> {
    match outcome {
        Err(error) if error.is_instance_of::<PyOverflowError>(py) => {
            IS_EXHAUSTED.store(true, Relaxed);
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}

pub fn set_events(py: Python<'_>, events: u32) -> PyResult<()> {
    let Some(id) = claimed() else { return Ok(()) };
    let before = GLOBAL_EVENTS.load(Relaxed);
    if unless_exhausted(py, ask!(py, set_events, id, events))? {
        GLOBAL_EVENTS.store(events, Relaxed);
        CHANGES.store(CHANGES.load(Relaxed).saturating_add((events != before).into()), Relaxed);
    } else {
        // A refused call has changed the interpreter's note of our events, but none of the code.
        unless_exhausted(py, ask!(py, set_events, id, before))?;
    }
    LACKS_EVENTS.store(events & !GLOBAL_EVENTS.load(Relaxed) != 0, Relaxed);
    Ok(())
}

/// Whether the interpreter allows no tool, and no profile function, to be switched any more.
pub fn is_exhausted() -> bool {
    IS_EXHAUSTED.load(Relaxed)
}

/// Whether calls go unreported because the interpreter has refused to switch events on.
pub fn lacks_events() -> bool {
    LACKS_EVENTS.load(Relaxed)
}

/// Asks for a code object's line events, and with `steps` for its entries and exits too.
pub fn watch_lines(code: &Bound<'_, PyAny>, steps: bool) -> PyResult<()> {
    let (py, Some(id)) = (code.py(), claimed()) else { return Ok(()) };
    ask!(py, set_local_events, id, code, event::LINE | if steps { event::STEPS } else { 0 })?;
    api().watched.bind(py).set_item(code.as_ptr() as usize, code)
}

/// Switches off the events of each watched code object that is no longer wanted.
pub fn unwatch_lines(py: Python<'_>, is_unwanted: impl Fn(usize) -> bool) -> PyResult<()> {
    let (watched, Some(id)) = (api().watched.bind(py), claimed()) else { return Ok(()) };
    for (address, code) in watched.copy()? {
        if is_unwanted(code.as_ptr() as usize) {
            watched.del_item(address)?;
            ask!(py, set_local_events, id, code, 0)?;
        }
    }
    Ok(())
}

/// What a callback returns to hear no more from one instruction. Follow [`note_silenced`] with it.
pub fn disable(py: Python<'_>) -> Py<PyAny> {
    api().disable.clone_ref(py)
}

pub fn note_silenced(code: &Bound<'_, PyAny>) -> Option<()> {
    let silenced = api().silenced.bind(code.py());
    or_none(code.py(), silenced.set_item(code.as_ptr().addr(), weak_reference(code)?))
}

/// Undoes each `DISABLE`. The interpreter forgets one if it finds the code with that event off, but
/// looks only when the code runs or its own events change. The GIL keeps other threads from
/// running unseen meanwhile.
pub fn end_silence(py: Python<'_>) -> PyResult<()> {
    let (silenced, Some(id)) = (api().silenced.bind(py), claimed()) else { return Ok(()) };
    let references = silenced.values();
    silenced.clear();
    if references.is_empty() {
        return Ok(());
    }
    // The id's events are no longer ours to change. Restarting also undoes other tools' `DISABLE`s.
    if is_displaced(py)? {
        return unless_exhausted(py, door::call(api().restart_events.bind(py), [])).map(drop);
    }
    let events = GLOBAL_EVENTS.load(Relaxed);
    set_events(py, 0)?;
    for reference in references {
        if let Some(code) = reference.cast::<PyWeakrefReference>()?.upgrade() {
            ask!(py, set_local_events, id, &code, event::START)?;
            ask!(py, set_local_events, id, &code, 0)?;
        }
    }
    set_events(py, events)
}

/// Whether another tool has taken our id or changed our events.
pub fn is_displaced(py: Python<'_>) -> PyResult<bool> {
    let Some(id) = claimed() else { return Ok(false) };
    Ok(!is_ours(py, id)?
        || ask!(py, get_events, id)?.extract::<u32>()? != GLOBAL_EVENTS.load(Relaxed))
}

/// Removes our callbacks and frees our id. Says whether another tool had interfered.
pub fn release(
    py: Python<'_>,
    events: impl Iterator<Item = u32>,
    is_our_callback: impl Fn(&Bound<'_, PyAny>) -> bool,
) -> PyResult<bool> {
    let Some(id) = claimed().filter(|_| HAS_CALLBACKS.swap(false, Relaxed)) else {
        return Ok(false);
    };
    let mut displaced = is_displaced(py)?;
    // If the id was only freed, our callbacks may still be firing: take it back to remove them.
    let may_change = is_ours(py, id)? || try_to_use(py, id, NAME)?;
    if may_change {
        if CHANGES.load(Relaxed) < OUR_SHARE_OF_CHANGES {
            set_events(py, 0)?;
        }
        unwatch_lines(py, |_| true)?;
    }
    // Events that stay on keep the id, and have no callbacks.
    let keeps_id = may_change && GLOBAL_EVENTS.load(Relaxed) != 0;
    if !keeps_id {
        ID.store(UNCLAIMED, Relaxed);
        GLOBAL_EVENTS.store(0, Relaxed);
    }
    api().watched.bind(py).clear();
    if may_change {
        for event in events {
            displaced |= !is_our_callback(&ask!(py, register_callback, id, event, py.None())?);
        }
        // From 3.14 freeing an id counts as a change, so that can be refused too.
        if !keeps_id && !unless_exhausted(py, ask!(py, free_tool_id, id))? {
            ID.store(id, Relaxed);
        }
    }
    Ok(displaced)
}
