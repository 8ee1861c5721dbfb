//! Requests and jobs that no middleware has tagged. `yappi_rs._web.automatic` does for them what a middleware would.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt};
use yrs_model::{RequestKind, Trigger};
use yrs_system::clock::WallClock;

use super::wakeups::with_recording;
use crate::hook::attribution::labels;
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::support::call_unseen;
use crate::hook::cpython::{Frame, State, door};
use crate::hook::state::engine;
use crate::hook::tables::Traits;

const MOST_ATTEMPTS: usize = 3;

/// What that module has registered.
pub struct Handlers {
    pub begin: Py<PyAny>,
    pub end: Py<PyAny>,
    pub sent: Py<PyAny>,
    pub closed: Py<PyAny>,
    /// Its open requests. One that is dropped from here is abandoned, and no longer labels any work.
    pub open: Py<PyDict>,
}

pub static HANDLERS: OnceLock<Handlers> = OnceLock::new();
static WATCHES_EXITS: AtomicBool = AtomicBool::new(false);

/// Call as the hooks change. Says whether exits must be watched, as they must for as long as a request is open.
pub fn follow_options(py: Python<'_>, finds_requests: bool, sees_exits: bool) -> bool {
    let open = HANDLERS.get().map(|it| it.open.bind(py)).filter(|it| !it.is_empty());
    if let Some(open) = open.filter(|_| !sees_exits) {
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
    with_recording(state, |it| it.clocked.charge_since(began));
    Some(())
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
    let (kind, [a, b, c, d]) =
        (PyInt::new(state.py, kind as u8).into_any(), arguments(state, frame));
    call(state, &HANDLERS.get()?.begin, [&kind, &address(state, frame), &a, &b, &c, &d])
}

fn value_or_none<'py>(state: State<'py>, value: Option<Bound<'py, PyAny>>) -> Bound<'py, PyAny> {
    value.unwrap_or_else(|| state.py.None().into_bound(state.py))
}

fn arguments<'py>(state: State<'py>, frame: Frame<'py>) -> [Bound<'py, PyAny>; 4] {
    [0, 1, 2, 3].map(|at| value_or_none(state, frame.argument(at)))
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
    let [first, _, third, _] = arguments(state, frame);
    // A signal handler's exception may cut a handler short, and a request that is left open would take in all later ones.
    (0..MOST_ATTEMPTS).find_map(|_| match trigger {
        Trigger::Sent => call(state, &handlers.sent, [&frame.function()?, &first, &third]),
        Trigger::Closed => call(state, &handlers.closed, [&first]),
        Trigger::Request(RequestKind::Wsgi) => call(
            state,
            &handlers.end,
            [&address(state, frame), &value_or_none(state, frame.variable("response"))],
        ),
        _ => call(state, &handlers.end, [&address(state, frame)]),
    })
}
