//! Names contexts after their `threading.Thread` objects.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use yrs_model::{ContextId, ContextKind, Text};

use super::active::Active;
use crate::hook::cpython::objects::{class_name, imported, item, own_attribute, text, wide_int};
use crate::hook::cpython::{State, strings};
use crate::hook::state::{FIRST_STATE, Thread, wait_state};
use crate::hook::tables::Tables;

/// Describes a live thread as it is named now.
pub fn describe_thread(py: Python<'_>, tables: &Tables, thread: &Thread, greenlet_backend: bool) {
    let kind = if greenlet_backend { ContextKind::Greenlet } else { ContextKind::Thread };
    if tables.catalog.contexts.get(&thread.context).is_none_or(|context| context.kind != kind) {
        tables.catalog.describe(thread.context, |context| {
            (context.tid, context.native_id) = (thread.ident, thread.native_id);
            (context.name, context.thread_name) = match thread.state_id {
                FIRST_STATE => ("_MainThread".into(), "MainThread".into()),
                _ => ("_DummyThread".into(), format!("native-{}", thread.native_id).into()),
            };
            context.kind = kind;
            if greenlet_backend {
                context.name = "greenlet".into();
            }
        });
    }
    // gevent files the main thread under its greenlet's id.
    let main = || {
        let main = own_attribute(&imported(py, &strings().threading)?, &strings().main_thread)?;
        let native_id = wide_int(&own_attribute(&main, &strings().native_id)?)?;
        (native_id == i128::from(thread.native_id)).then_some(main)
    };
    if let Some(object) = thread_object(py, thread.ident).or_else(main) {
        name_after(tables, thread.context, &object);
    }
    name_wait_state(tables, thread);
}

/// Copies the thread's name to its wait state, so that contention reports use the same name as its own row.
pub fn name_wait_state(tables: &Tables, thread: &Thread) -> Option<()> {
    let name = tables.catalog.contexts.get(&thread.context)?.thread_name.clone();
    thread.waits.as_ref()?.set_name(name);
    Some(())
}

/// Names the threads that have made others wait without being recorded themselves.
#[cold]
pub fn name_unrecorded_holders(py: Python<'_>) {
    for waits in wait_state::take_unnamed() {
        match thread_object(py, waits.ident).and_then(|thread| name_of(&thread)) {
            Some(name) => waits.set_name(name),
            None => waits.set_placeholder_name(format!("native-{}", waits.native_id).into()),
        }
    }
}

/// The running `Thread` with this ident. Under gevent an ident may be a greenlet's address.
pub fn thread_object(py: Python<'_>, ident: u64) -> Option<Bound<'_, PyAny>> {
    item(&own_attribute(&imported(py, &strings().threading)?, &strings().active)?, ident)
}

/// Whether `threading` has yet to register the calling thread. Until it has, a callback that asked
/// for `current_thread()` would get a dummy, and leave that in the program's list of threads.
pub fn is_starting(state: State<'_>) -> bool {
    let is_in_limbo = || {
        let thread = state.frames().last()?.first_argument()?;
        let limbo = own_attribute(&imported(state.py, &strings().threading)?, &strings().limbo)?;
        // By identity, since hashing it could run the program's code.
        Some(limbo.cast::<PyDict>().ok()?.values().iter().any(|it| it.is(&thread)))
    };
    state.id() != FIRST_STATE && is_in_limbo() == Some(true)
}

fn name_of(thread: &Bound<'_, PyAny>) -> Option<Text> {
    text(&own_attribute(thread, &strings().thread_name)?)
}

pub fn name_after(tables: &Tables, id: ContextId, thread: &Bound<'_, PyAny>) {
    if let Some(name) = name_of(thread).filter(|_| !tables.named.contains(&id)) {
        let class = class_name(thread);
        tables.catalog.describe(id, |context| {
            context.thread_name = name;
            if context.kind == ContextKind::Thread {
                context.name = class;
            }
        });
    }
}

/// A `Thread` is starting or ending on the calling thread or greenlet.
pub fn describe_from(state: State<'_>, active: &Active, thread: &Bound<'_, PyAny>) -> Option<()> {
    let ident = wide_int(&own_attribute(thread, &strings().ident)?)?;
    let is_native = ident == i128::from(active.thread.ident);
    if is_native {
        name_after(&active.tables, active.thread.context, thread);
        name_wait_state(&active.tables, &active.thread);
    }
    let (context, is_custom) = active
        .record(state, |r| (r.recorder().sums.current().context, r.answers().context.is_some()))?;
    if context != active.thread.context && (is_custom || !is_native) {
        name_after(&active.tables, context, thread);
    }
    Some(())
}

/// A `Thread` is about to get this name.
pub fn rename(active: &Active, thread: &Bound<'_, PyAny>, name: &Bound<'_, PyAny>) -> Option<()> {
    let ident = wide_int(&own_attribute(thread, &strings().ident)?)?.try_into().ok()?;
    // An ident is used again once its thread has ended.
    thread_object(thread.py(), ident).filter(|running| running.is(thread))?;
    let is_it = |it: &Arc<Thread>| it.ident == ident && !it.has_ended();
    let ours = Some(active.thread.clone()).filter(is_it);
    let renamed = ours.or_else(|| active.store()?.threads().into_iter().find(is_it))?;
    let name = text(name).filter(|_| !active.tables.named.contains(&renamed.context))?;
    active.tables.catalog.describe(renamed.context, |context| context.thread_name = name);
    name_wait_state(&active.tables, &renamed)
}

/// A context from the id callback gets the ids and class of the thread that it was first seen on.
pub fn describe_custom(tables: &Tables, id: ContextId, thread: &Thread) {
    let class = tables.catalog.contexts.get(&thread.context).map(|context| context.name.clone());
    let is_named = tables.named.contains(&id);
    tables.catalog.describe(id, |context| {
        (context.tid, context.native_id) = (thread.ident, thread.native_id);
        context.name = class.filter(|_| !is_named).unwrap_or_else(|| Text::clone(&context.name));
    });
}

/// Has the name callback name a context. Returns false if the callback must be asked again later.
pub fn ask_callback(state: State<'_>, active: &Active, id: ContextId, may_ask: bool) -> bool {
    let (tables, callbacks) = (&active.tables, &active.settings.callbacks);
    if !callbacks.has_context_name() || tables.named.contains(&id) {
        return true;
    }
    let Some(name) = may_ask.then(|| callbacks.ask_context_name(state)).flatten() else {
        return false;
    };
    tables.named.insert(id);
    tables.catalog.describe(id, |it| (it.name, it.thread_name) = (name.clone(), name));
    name_wait_state(tables, &active.thread);
    true
}
