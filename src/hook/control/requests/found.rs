//! Requests and jobs that the hook has found. This does for them what a middleware would.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyWeakrefReference};
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{RequestKind, Trigger};

use super::{Request, Tagger};
use crate::hook::attribution::{labels, timed};
use crate::hook::cpython::door::{self, Owned};
use crate::hook::cpython::lookups::{find_in, items};
use crate::hook::cpython::objects::{
    attribute, cell_contents, inherited_attribute, is_true, item, or_none, own_dictionary,
    stored_attribute, text, when_collected,
};
use crate::hook::cpython::{Frame, State, strings};
use crate::hook::events::requests::{FINDER, Finder};
use crate::hook::state::engine;

type Object<'py> = Bound<'py, PyAny>;

struct Found {
    request: Request,
    /// The address of the frame that serves it. Zero once that has returned.
    frame: AtomicUsize,
    /// The address of the server's ASGI function.
    send: usize,
    /// A WSGI response whose body the server has yet to take.
    streamed: OnceLock<Py<PyWeakrefReference>>,
    /// For aiohttp, the method and the path in the form of a scope, which a dump can read.
    _summary: Option<Owned>,
}

static TAGGER: OnceLock<Py<Tagger>> = OnceLock::new();
/// By their ids. Only attached threads lock this, so no fork finds it locked. Dropping an entry can run
/// Python code, and so must wait until it is unlocked.
static OPEN: Mutex<FxHashMap<u64, Arc<Found>>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// The hook finds no requests until this has been called.
pub fn initialize(tagger: Py<Tagger>) {
    let _ = TAGGER.set(tagger);
    let is_any_open = || !OPEN.lock().is_empty();
    let _ = FINDER.set(Finder { begin, exit, is_any_open, abandon_all });
}

fn abandon_all() {
    let _abandoned = std::mem::take(&mut *OPEN.lock());
}

fn forget(id: u64) {
    let _forgotten = OPEN.lock().remove(&id);
}

fn current(py: Python<'_>) -> Option<Arc<Found>> {
    let find = |id| OPEN.lock().get(&id).cloned();
    let recorded = labels::with_current(py, |labels| labels.captures().find_map(|it| find(it.id)));
    recorded.or_else(|| find(timed::current(py)?.0))
}

/// A middleware is inside the call that the hook has seen.
pub fn hand_over_to(middleware: &Bound<'_, Tagger>) {
    if let Some(found) = current(middleware.py()) {
        found.request.hand_over_to(middleware);
    }
}

/// Work that the program tags itself, or that is a part of another request, is left as it is.
fn begin(state: State<'_>, kind: RequestKind, frame: Frame<'_>) -> Option<()> {
    let py = state.py;
    let is_tagged = labels::with_current(py, |it| it.still_open().is_tagged());
    if is_tagged || timed::current(py).is_some() || engine().settings().callbacks.tag.is_some() {
        return None;
    }
    let description = frame.argument(match kind {
        RequestKind::Rq => 0,
        RequestKind::Wsgi | RequestKind::Asgi | RequestKind::Aiohttp => 1,
        RequestKind::Celery => 3,
    })?;
    let mut send = 0;
    if kind == RequestKind::Asgi {
        let scope_type = text(&item(&description, &strings().message_type)?)?;
        let is_request = matches!(scope_type.as_bytes(), b"http" | b"websocket");
        if !is_request || has_our_middleware(&frame.first_argument()?) {
            return None;
        }
        send = frame.argument(3)?.as_ptr().addr();
    }
    let request = Request::new(state, TAGGER.get()?.bind(py), (kind, &description), false, false);
    let request = or_none(py, request.map_err(PyErr::from))?;
    let summary = (kind == RequestKind::Aiohttp).then(|| summary_of(&description)).flatten();
    if let Some(summary) = &summary {
        request.show_in_dumps(summary);
    }
    if kind == RequestKind::Celery {
        or_none(py, request.choose_tag(state).map_err(PyErr::from));
    }
    let found = Arc::new(Found {
        request,
        frame: frame.activation().frame.into(),
        send,
        streamed: OnceLock::new(),
        _summary: summary.map(Owned::from),
    });
    OPEN.lock().insert(found.request.id(), found.clone());
    or_none(py, found.request.enter(py).map_err(PyErr::from))
}

/// Starlette runs the middlewares that it is given inside the call that the hook has seen.
fn has_our_middleware(app: &Object<'_>) -> bool {
    let (py, names) = (app.py(), strings());
    let is_ours = |class| inherited_attribute(&class, names.tags_requests.bind(py)).is_some();
    let added = stored_attribute(app, names.user_middleware.bind(py));
    (added.as_ref().and_then(items).into_iter().flatten())
        .filter_map(|it| stored_attribute(&it, names.cls.bind(py))?.cast_into().ok())
        .any(is_ours)
}

fn summary_of<'py>(request: &Object<'py>) -> Option<Object<'py>> {
    let summary = door::without_collecting(request.py(), PyDict::new);
    for (key, lookup) in [(&strings().method, "_method"), (&strings().path, "_rel_url._path")] {
        or_none(request.py(), summary.set_item(key, find_in(request, &[lookup])?))?;
    }
    Some(summary.into_any())
}

/// `frame`, which has this trigger, is ending.
fn exit(state: State<'_>, trigger: Trigger, frame: Frame<'_>) -> Option<()> {
    let found = current(state.py)?;
    match trigger {
        Trigger::Sent => return note_sent(state, &found, frame),
        Trigger::Closed => {
            let streamed = found.streamed.get()?.bind(state.py).upgrade()?;
            frame.first_argument().filter(|it| it.is(&streamed))?;
        }
        _ if found.frame.load(Relaxed) != frame.activation().frame => return None,
        Trigger::Request(RequestKind::Wsgi) => {
            if let Some(response) = frame.variable("response").filter(is_streamed) {
                return await_closing(state, &found, &response);
            }
        }
        _ => {}
    }
    let Found { request, .. } = &*found;
    let ended = request.finish(state);
    forget(request.id());
    or_none(state.py, ended.map(drop).map_err(PyErr::from))
}

/// Starlette's function has sent a message, or Django has given `send` a whole response.
fn note_sent(state: State<'_>, found: &Found, frame: Frame<'_>) -> Option<()> {
    // A view may call another application, which has a `send` of its own.
    let is_servers = |send: Object<'_>| send.as_ptr().addr() == found.send;
    let is_whole = frame.argument(2).is_some_and(is_servers);
    if !is_whole {
        let closure = attribute(&frame.function()?, &strings().closure)?;
        items(&closure)?.filter_map(|cell| cell_contents(&cell)).any(is_servers).then_some(())?;
    }
    let Found { request, .. } = found;
    let noted = match is_whole {
        true => request.choose_tag(state).map(|()| request.answer(state.py)),
        false => request.note_sent(state, &frame.first_argument()?),
    };
    or_none(state.py, noted.map_err(PyErr::from))
}

/// Whether Django's or Flask's server will make the body after the call, and then close it.
fn is_streamed(response: &Object<'_>) -> bool {
    let (Some(fields), names) = (own_dictionary(response), strings()) else { return false };
    let is_lazy = |body: Object<'_>| {
        !body.is_exact_instance_of::<PyList>() && !body.is_exact_instance_of::<PyTuple>()
    };
    let is_passed_through = item(&fields, &names.direct_passthrough).map(|it| is_true(&it));
    item(&fields, &names.iterator).is_some()
        || is_passed_through == Some(false) && item(&fields, &names.response).is_some_and(is_lazy)
}

fn await_closing(state: State<'_>, found: &Found, response: &Object<'_>) -> Option<()> {
    let id = found.request.id();
    or_none(state.py, found.request.choose_tag(state).map_err(PyErr::from));
    found.frame.store(0, Relaxed);
    // A caller that never closes the response must not leave the request open for ever.
    found.streamed.set(when_collected(response, move || forget(id))?).ok()
}
