//! Gives each greenlet a context of its own, under the greenlet backend.

use std::sync::Arc;

use yrs_model::ContextKind;

use super::active::Active;
use super::threads;
use crate::hook::cpython::objects::{class_name, own_attribute, text, weak_reference};
use crate::hook::cpython::{State, greenlet, strings};
use crate::hook::state::{Thread, next_context_id};
use crate::hook::tables::Greenlet;

/// The running greenlet. A thread's main greenlet has the thread's context.
pub fn current(state: State<'_>, active: &Active) -> Option<Greenlet> {
    let (thread, object) = (&active.thread, greenlet::current(state.py)?);
    let address = object.as_ptr() as usize;
    match active.visit(state, |recording| recording.greenlets.find(&object))? {
        Some((context, true)) => return Some(Greenlet { address, context }),
        Some((_, false)) => finish(state, active, address),
        None => {}
    }
    let is_main = greenlet::is_main(&object)?;
    let context = if is_main { thread.context } else { next_context_id() };
    if !is_main {
        let class = class_name(&object);
        let name = own_attribute(&object, &strings().name).and_then(|name| text(&name));
        active.tables.catalog.describe(context, |described| {
            described.thread_name = name.unwrap_or_else(|| format!("{class}-{context}").into());
            (described.kind, described.name) = (ContextKind::Greenlet, class);
            (described.tid, described.native_id) = (thread.ident, thread.native_id);
        });
    }
    let (found, alive) = (Greenlet { address, context }, weak_reference(&object)?);
    active.visit(state, |recording| recording.greenlets.insert(found, alive))?;
    Some(found)
}

/// The greenlet at this address has ended.
pub fn finish(state: State<'_>, active: &Active, address: usize) {
    let context = active.visit(state, |recording| {
        let context = recording.greenlets.remove(state.py, address)?;
        recording.recorder().discard_stack(context as u64);
        Some(context)
    });
    if let Some(context) = context.flatten() {
        active.finish_context(state, context);
    }
}

/// Takes our trace function off the calling thread. Other threads do so at their next switch.
pub fn stop_tracing(state: State<'_>) {
    let was_tracing = |it: Arc<Thread>| std::mem::take(&mut it.lock(state.py).traces_greenlets);
    if threads::attach(state).is_some_and(was_tracing) {
        greenlet::stop_tracing(state.py);
    }
}
