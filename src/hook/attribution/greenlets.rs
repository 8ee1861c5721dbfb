//! Greenlets: which one is running, and the moment at which they switch.
//!
//! A switch is noticed at the next event in any case. greenlet's trace function makes the moment
//! exact, which matters because gevent switches from C code, where there are no events.

use std::sync::{Arc, OnceLock};

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType, PyWeakrefReference};
use rustc_hash::FxHashMap;

use super::engine::may_be_running;
use super::interpreter::State;
use super::objects::{
    class_attribute, class_name, imported, names, or_none, own_attribute, text, weak_reference,
};
use super::refresh::{Active, refresh};
use super::store::Finished;
use super::thread::{self, Thread, next_context_id};
use crate::profile::{ContextId, ContextKind};
use crate::recorder::table_bytes;

#[derive(Clone, Copy)]
pub struct Greenlet {
    pub address: usize,
    pub context: ContextId,
}

/// A thread's greenlets by address. The weak reference tells a new greenlet from a dead one.
#[derive(Default)]
pub struct Greenlets(FxHashMap<usize, (Py<PyWeakrefReference>, ContextId)>);

impl Greenlets {
    pub fn all(&self) -> impl Iterator<Item = Greenlet> {
        self.0.iter().map(|(&address, &(_, context))| Greenlet { address, context })
    }

    pub fn contexts(&self) -> impl Iterator<Item = ContextId> {
        self.all().map(|greenlet| greenlet.context)
    }

    pub fn release(self, py: Python<'_>) {
        self.0.into_values().for_each(|(weak, _)| weak.drop_ref(py));
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<(usize, Py<PyAny>, ContextId)>(self.0.capacity())
    }
}

/// What we use of the greenlet module. The attributes are the base class's descriptors, because
/// gevent overrides them in Python.
struct Api {
    getcurrent: Py<PyAny>,
    gettrace: Py<PyAny>,
    settrace: Py<PyAny>,
    dead: Py<PyAny>,
    parent: Py<PyAny>,
}

/// `None` until the program has imported greenlet.
fn api(py: Python<'_>) -> Option<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    API.get().or_else(|| {
        let (names, module) = (names(), imported(py, &names().greenlet)?);
        let class = own_attribute(&module, &names.greenlet)?.cast_into::<PyType>().ok()?;
        let function = |name| own_attribute(&module, name).map(Bound::unbind);
        let descriptor = |name| class_attribute(&class, name).map(Bound::unbind);
        let api = Api {
            getcurrent: function(&names.getcurrent)?,
            gettrace: function(&names.gettrace)?,
            settrace: function(&names.settrace)?,
            dead: descriptor(&names.dead)?,
            parent: descriptor(&names.parent)?,
        };
        Some(API.get_or_init(|| api))
    })
}

pub fn current_object(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    or_none(py, api(py)?.getcurrent.bind(py).call0())
}

fn read<'py>(greenlet: &Bound<'py, PyAny>, descriptor: &Py<PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: both are alive, a descriptor checks its argument's type, and the result is a new
    // reference or null.
    or_none(greenlet.py(), unsafe {
        let get = (*ffi::Py_TYPE(descriptor.as_ptr())).tp_descr_get?;
        let value = get(descriptor.as_ptr(), greenlet.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(greenlet.py(), value)
    })
}

/// The running greenlet, with a context of its own. A thread's main greenlet has the thread's.
pub fn current(state: State<'_>, active: &Active) -> Option<Greenlet> {
    let (py, Active { thread, session, .. }) = (state.py, active);
    let object = current_object(py)?;
    let address = object.as_ptr() as usize;
    let known = thread
        .live
        .lock(py)
        .recording_in(session)?
        .greenlets
        .0
        .get(&address)
        .map(|(weak, context)| (weak.clone_ref(py), *context));
    if let Some((weak, context)) = known {
        if weak.into_bound(py).upgrade().is_some() {
            return Some(Greenlet { address, context });
        }
        finish(state, active, address);
    }
    let is_main = read(&object, &api(py)?.parent)?.is_none();
    let context = if is_main { thread.context } else { next_context_id() };
    if !is_main {
        let class = class_name(&object);
        let name = own_attribute(&object, &names().name).and_then(|name| text(&name));
        session.ledger.describe(context, |described| {
            described.thread_name = name.unwrap_or_else(|| format!("{class}-{context}").into());
            (described.kind, described.name) = (ContextKind::Greenlet, class);
            (described.tid, described.native_id) = (thread.ident, thread.native_id);
        });
    }
    let weak = weak_reference(&object)?;
    thread.live.lock(py).recording_in(session)?.greenlets.0.insert(address, (weak, context));
    Some(Greenlet { address, context })
}

fn finish(state: State<'_>, active: &Active, address: usize) -> Option<()> {
    let mut live = active.thread.live.lock(state.py);
    let recording = live.recording_in(&active.session)?;
    let (weak, context) = recording.greenlets.0.remove(&address)?;
    recording.recorder.discard_stack(context as u64);
    drop(live);
    weak.drop_ref(state.py);
    active.session.hand_over(state.py, Finished::Context(active.thread.clone(), context));
    Some(())
}

struct Definition(ffi::PyMethodDef);
// SAFETY: it is never written to, and it points only at static data.
unsafe impl Sync for Definition {}

static TRACER: Definition = Definition(ffi::PyMethodDef {
    ml_name: c"yappi_rs_greenlet_tracer".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunction: on_switch },
    ml_flags: ffi::METH_VARARGS,
    ml_doc: std::ptr::null(),
});

/// Installs our trace function on the calling thread, in front of any other.
pub fn trace_switches(state: State<'_>, thread: &Arc<Thread>) -> Option<()> {
    let py = state.py;
    let (get, set) = (api(py)?.gettrace.bind(py), api(py)?.settrace.bind(py));
    thread.live.lock(py).traces_greenlets = true;
    let previous = or_none(py, get.call0()).filter(|found| chained_by(found).is_none())?;
    // SAFETY: the definition is static and only read. The function owns `previous` as its `self`.
    let tracer = or_none(py, unsafe {
        let definition = (&raw const TRACER.0).cast_mut();
        Bound::from_owned_ptr_or_err(py, ffi::PyCFunction_New(definition, previous.as_ptr()))
    })?;
    or_none(py, set.call1((tracer,))).map(drop)
}

/// If `tracer` is ours, the one that it stands in front of.
fn chained_by<'py>(tracer: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the cast follows a check of the type, and our function owns its `self`.
    unsafe {
        let function = (ffi::PyCFunction_Check(tracer.as_ptr()) != 0)
            .then(|| tracer.as_ptr().cast::<ffi::PyCFunctionObject>())?;
        let is_ours = std::ptr::eq((*function).m_ml, &TRACER.0);
        is_ours.then(|| Bound::from_borrowed_ptr(tracer.py(), (*function).m_self))
    }
}

/// Takes our trace function off the calling thread. Other threads do so at their next switch.
pub fn stop_tracing(state: State<'_>) -> Option<()> {
    let py = state.py;
    let thread = thread::attach(state)?;
    std::mem::take(&mut thread.live.lock(py).traces_greenlets).then_some(())?;
    let previous = chained_by(&or_none(py, api(py)?.gettrace.bind(py).call0())?)?;
    or_none(py, api(py)?.settrace.bind(py).call1((previous,))).map(drop)
}

/// Called with `(event, (origin, target))`, already inside the target.
unsafe extern "C" fn on_switch(previous: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: the interpreter calls this attached, with our `self` and a tuple. Holding `previous`
    // keeps it alive if the tracer is taken off below.
    let (state, previous, arguments) = unsafe {
        let state = State::current();
        let arguments =
            Bound::from_borrowed_ptr(state.py, arguments).cast_into_unchecked::<PyTuple>();
        (state, Bound::from_borrowed_ptr(state.py, previous), arguments)
    };
    super::contain(|| {
        match may_be_running() {
            true => after_switch(state, &arguments),
            false => stop_tracing(state),
        };
    });
    if previous.is_none() {
        return previous.into_ptr();
    }
    // SAFETY: both are alive. The result, or the error, is the other tracer's to give.
    unsafe { ffi::PyObject_Call(previous.as_ptr(), arguments.as_ptr(), std::ptr::null_mut()) }
}

fn after_switch(state: State<'_>, arguments: &Bound<'_, PyTuple>) -> Option<()> {
    let active = refresh(state, false).filter(|active| active.settings.greenlet_backend)?;
    let origin = arguments.as_slice().get(1)?.cast::<PyTuple>().ok()?.as_slice().first()?;
    let is_dead = or_none(state.py, read(origin, &api(state.py)?.dead)?.is_truthy())?;
    is_dead.then(|| finish(state, &active, origin.as_ptr() as usize))?
}
