//! The greenlet and gevent packages, once the program has imported them.

use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFrame, PyString, PyTuple, PyType, PyWeakrefReference};

use super::door;
use super::layout::RawFrameObject;
use super::objects::{class_attribute, imported, mro, or_none, own_attribute, type_c_name};
use super::panics::contain;
use super::state::State;
use super::strings::strings;
use super::support::call_unseen;

/// The attributes are the base class's descriptors, because gevent overrides them in Python.
struct Api {
    getcurrent: Py<PyAny>,
    gettrace: Py<PyAny>,
    settrace: Py<PyAny>,
    dead: Py<PyAny>,
    parent: Py<PyAny>,
    frame: Py<PyAny>,
}

fn api(py: Python<'_>) -> Option<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    API.get().or_else(|| {
        let (names, module) = (strings(), imported(py, &strings().greenlet)?);
        let class = own_attribute(&module, &names.greenlet)?.cast_into::<PyType>().ok()?;
        let function = |name| own_attribute(&module, name).map(Bound::unbind);
        let descriptor = |name| class_attribute(&class, name).map(Bound::unbind);
        let api = Api {
            getcurrent: function(&names.getcurrent)?,
            gettrace: function(&names.gettrace)?,
            settrace: function(&names.settrace)?,
            dead: descriptor(&names.dead)?,
            parent: descriptor(&names.parent)?,
            frame: descriptor(&names.gr_frame)?,
        };
        Some(API.get_or_init(|| api))
    })
}

pub fn is_imported(py: Python<'_>) -> bool {
    api(py).is_some()
}

pub fn current(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    call_unseen(api(py)?.getcurrent.bind(py), []).ok()
}

pub fn is_main(greenlet: &Bound<'_, PyAny>) -> Option<bool> {
    Some(read(greenlet, &api(greenlet.py())?.parent)?.is_none())
}

pub fn is_dead(greenlet: &Bound<'_, PyAny>) -> Option<bool> {
    Some(read(greenlet, &api(greenlet.py())?.dead)?.cast::<PyBool>().ok()?.is_true())
}

/// The address of the innermost frame of a greenlet that is switched out.
fn top_frame(greenlet: &Bound<'_, PyAny>) -> Option<usize> {
    let object = read(greenlet, &api(greenlet.py())?.frame)?.cast_into::<PyFrame>().ok()?;
    // SAFETY: it is a live frame object, whose layout is verified.
    Some(unsafe { (*object.as_ptr().cast::<RawFrameObject>()).frame }.addr())
}

fn read<'py>(greenlet: &Bound<'py, PyAny>, descriptor: &Py<PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: both are alive, a descriptor checks its argument's type, and the result is a new
    // reference or null.
    or_none(greenlet.py(), unsafe {
        let get = (*ffi::Py_TYPE(descriptor.as_ptr())).tp_descr_get?;
        let value = door::pass3(get, descriptor.as_ptr(), greenlet.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(greenlet.py(), value)
    })
}

/// Runs inside the greenlet that was switched to, and is given the greenlet that was left.
pub type OnSwitch = fn(State<'_>, &Bound<'_, PyAny>);

static ON_SWITCH: OnceLock<OnSwitch> = OnceLock::new();

struct Definition(ffi::PyMethodDef);
// SAFETY: it is never written to, and it points only at static data.
unsafe impl Sync for Definition {}

static TRACER: Definition = Definition(ffi::PyMethodDef {
    ml_name: c"yappi_rs_greenlet_tracer".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunction: trace },
    ml_flags: ffi::METH_VARARGS,
    ml_doc: std::ptr::null(),
});

/// Installs our trace function on the calling thread, in front of any other. Only the first `on_switch` is
/// kept.
pub fn start_tracing(py: Python<'_>, on_switch: OnSwitch) -> Option<()> {
    let _ = ON_SWITCH.set(on_switch);
    let previous = tracer(py).filter(|found| chained_by(found).is_none())?;
    // SAFETY: the definition is static and only read. The function owns `previous` as its `self`.
    let ours = or_none(py, unsafe {
        let definition = (&raw const TRACER.0).cast_mut();
        Bound::from_owned_ptr_or_err(py, ffi::PyCFunction_New(definition, previous.as_ptr()))
    })?;
    call_unseen(api(py)?.settrace.bind(py), [&ours]).ok().map(drop)
}

/// Takes our trace function off the calling thread.
pub fn stop_tracing(py: Python<'_>) -> Option<()> {
    let previous = chained_by(&tracer(py)?)?;
    call_unseen(api(py)?.settrace.bind(py), [&previous]).ok().map(drop)
}

fn tracer(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    call_unseen(api(py)?.gettrace.bind(py), []).ok()
}

/// If `tracer` is ours, the previous trace function, to which ours forwards.
fn chained_by<'py>(tracer: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the cast follows a check of the type, and our function owns its `self`.
    unsafe {
        let function = (ffi::PyCFunction_Check(tracer.as_ptr()) != 0)
            .then(|| tracer.as_ptr().cast::<ffi::PyCFunctionObject>())?;
        let is_ours = std::ptr::eq((*function).m_ml, &TRACER.0);
        is_ours.then(|| Bound::from_borrowed_ptr(tracer.py(), (*function).m_self))
    }
}

/// Called with `(event, (origin, target))`.
unsafe extern "C" fn trace(previous: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: the interpreter calls this attached, with our `self` and a tuple. Holding `previous`
    // keeps it alive if the tracer is taken off below.
    let (state, previous, arguments) = unsafe {
        let state = State::current();
        let arguments =
            Bound::from_borrowed_ptr(state.py, arguments).cast_into_unchecked::<PyTuple>();
        (state, Bound::from_borrowed_ptr(state.py, previous), arguments)
    };
    let origin = || arguments.as_slice().get(1)?.cast::<PyTuple>().ok()?.as_slice().first();
    if let (Some(origin), Some(on_switch)) = (origin(), ON_SWITCH.get()) {
        contain(|| on_switch(state, origin));
    }
    if previous.is_none() {
        return previous.into_ptr();
    }
    // SAFETY: both are alive. The result, or the error, is the other tracer's to give.
    unsafe {
        door::pass3(ffi::PyObject_Call, previous.as_ptr(), arguments.as_ptr(), std::ptr::null_mut())
    }
}

/// Reads a field of a gevent object through the compiled class's own descriptor, so that none of the
/// program's code runs.
fn gevent_field<'py>(object: &Bound<'py, PyAny>, name: &Py<PyString>) -> Option<Bound<'py, PyAny>> {
    let class = mro(&object.get_type())
        .find(|it| type_c_name(it).starts_with(b"gevent._gevent_cgreenlet."))?;
    read(object, &class_attribute(&class, name)?.unbind()).filter(|it| !it.is_none())
}

/// For the running gevent greenlet: the address of its spawner's innermost frame now, and the addresses of
/// the code objects that were running when it was spawned, innermost first.
pub fn gevent_spawner<'py>(state: State<'py>) -> Option<(Option<usize>, Vec<usize>)> {
    let names = strings();
    imported(state.py, &names.gevent)?;
    let starter_of = |it: &Bound<'py, PyAny>| {
        gevent_field(it, &names.spawning_greenlet)?.cast::<PyWeakrefReference>().ok()?.upgrade()
    };
    // A pool's `map` leaves the spawning to a greenlet that has no frames of its own.
    let is_mapper =
        |it: &Bound<'_, PyAny>| type_c_name(&it.get_type()).starts_with(b"gevent._gevent_c_imap.");
    let current = current(state.py)?;
    let current = starter_of(&current).filter(is_mapper).unwrap_or(current);
    let innermost = gevent_field(&current, &names.spawning_stack)?;
    let frames = std::iter::successors(Some(innermost), |it| gevent_field(it, &names.f_back));
    let codes =
        frames.filter_map(|it| Some(gevent_field(&it, &names.f_code)?.as_ptr().addr())).collect();
    Some((starter_of(&current).and_then(|it| top_frame(&it)), codes))
}
