//! Requests and jobs that no middleware has tagged. `yappi_rs._web.automatic` does for them what a middleware would.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString};
use yrs_model::{RequestKind, Trigger};
use yrs_system::clock::WallClock;

use super::wakeups::with_recording;
use crate::hook::attribution::labels;
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::support::call_unseen;
use crate::hook::cpython::{Frame, State, door};
use crate::hook::state::engine;
use crate::hook::tables::Traits;

/// What that module has registered.
pub struct Handlers {
    pub begin: Py<PyAny>,
    pub end: Py<PyAny>,
    pub sent: Py<PyAny>,
    /// Its open requests.
    pub open: Py<PyDict>,
}

pub static HANDLERS: OnceLock<Handlers> = OnceLock::new();
static WATCHES_EXITS: AtomicBool = AtomicBool::new(false);
/// Set once the ends of the open requests can no longer be seen. Only attached threads lock it, and only for a moment.
static IS_ABANDONED: Mutex<Option<Arc<AtomicBool>>> = Mutex::new(None);

/// The flag for a request that begins now.
pub fn abandonment() -> Option<Arc<AtomicBool>> {
    Some(IS_ABANDONED.try_lock()?.get_or_insert_default().clone())
}

/// Call as the hooks change. Says whether exits must be watched, as they must for as long as a request is open.
pub fn follow_options(py: Python<'_>, finds_requests: bool, sees_exits: bool) -> bool {
    let open = HANDLERS.get().map(|it| it.open.bind(py)).filter(|it| !it.is_empty());
    if let Some(open) = open.filter(|_| !sees_exits) {
        if let Some(flag) = IS_ABANDONED.try_lock().and_then(|mut it| it.take()) {
            flag.store(true, Relaxed);
        }
        let requests = or_none(py, open.copy());
        open.clear();
        requests.into_iter().for_each(|it| door::release(it.into_any()));
    }
    let watches = sees_exits && (finds_requests || open.is_some());
    WATCHES_EXITS.store(watches, Relaxed);
    watches
}

fn call<const N: usize>(
    state: State<'_>,
    handler: &Py<PyAny>,
    arguments: [&Bound<'_, PyAny>; N],
) -> Option<()> {
    let began = WallClock::get().now();
    call_unseen(handler.bind(state.py), arguments).ok()?;
    with_recording(state, |it| it.clocked.charge_since(began))
}

fn address<'py>(state: State<'py>, frame: Frame<'_>) -> Bound<'py, PyAny> {
    PyInt::new(state.py, frame.activation().frame).into_any()
}

/// Work that the program tags itself, or that is a part of another request, is left as it is.
pub fn begin(state: State<'_>, kind: RequestKind, frame: Frame<'_>) -> Option<()> {
    let is_tagged = labels::with_current(state.py, |it| it.still_open().is_tagged());
    if is_tagged || engine().settings().callbacks.tag.is_some() {
        return None;
    }
    let kind = PyString::new(state.py, &format!("{kind:?}").to_lowercase()).into_any();
    let [a, b, c, d] = [0, 1, 2, 3]
        .map(|at| frame.argument(at).unwrap_or_else(|| state.py.None().into_bound(state.py)));
    call(state, &HANDLERS.get()?.begin, [&kind, &address(state, frame), &a, &b, &c, &d])
}

/// Call before the exit of the running frame is recorded.
#[inline(always)]
pub fn before_exit(state: State<'_>) {
    if WATCHES_EXITS.load(Relaxed) {
        follow_exit(state);
    }
}

#[inline(never)]
fn follow_exit(state: State<'_>) -> Option<()> {
    let frame = state.frame()?;
    let trigger = with_recording(state, |recording| {
        let info =
            recording.code(frame.code()).filter(|it| it.traits().has(Traits::WATCHED_EXIT))?;
        recording.tables.spawns.trigger(info.function())
    })??;
    let handlers = HANDLERS.get().filter(|it| !it.open.bind(state.py).is_empty())?;
    match trigger {
        Trigger::Sent => call(state, &handlers.sent, [&frame.first_argument()?]),
        _ => call(state, &handlers.end, [&address(state, frame)]),
    }
}
