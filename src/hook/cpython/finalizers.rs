//! Notices the end of instances whose `__slots__` leave no room for a weak reference, by giving their class a
//! C-level finalizer. Python code cannot see that finalizer, which calls any that the class had before.

use std::collections::BTreeMap;
use std::ptr::fn_addr_eq;
use std::sync::OnceLock;

use parking_lot::Mutex;
use pyo3::ffi::{self, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};

use super::door;
use super::panics::contain;

/// The deallocator of classes made by `class` statements, which calls `tp_finalize` once, first.
static PLAIN_DEALLOCATOR: OnceLock<Option<ffi::destructor>> = OnceLock::new();
static ON_FREED: OnceLock<fn(usize)> = OnceLock::new();
/// The finalizer that each class had. A class at a reused address overwrites its entry.
static REPLACED: Mutex<BTreeMap<usize, ffi::destructor>> = Mutex::new(BTreeMap::new());

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    let (name, bases, members) = (PyString::new(py, "Plain"), PyTuple::empty(py), PyDict::new(py));
    let class = door::call(&py.get_type::<PyType>(), [&name, &bases, &members])?;
    // SAFETY: calling `type` has given a live type.
    let _ = PLAIN_DEALLOCATOR.set(unsafe { (*class.as_ptr().cast::<PyTypeObject>()).tp_dealloc });
    Ok(())
}

/// Whether the object's end will be reported. Assigning `__del__` or `__class__` undoes that.
pub fn is_watched(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object keeps its class alive.
    let finalizer = unsafe { (*ffi::Py_TYPE(object.as_ptr())).tp_finalize };
    let ours: [ffi::destructor; 2] = [report, finalize_and_report];
    finalizer.is_some_and(|it| ours.into_iter().any(|ours| fn_addr_eq(it, ours)))
}

/// Says whether `on_freed` will get the object's address. Only the first `on_freed` is kept.
pub fn watch(object: &Bound<'_, PyAny>, on_freed: fn(usize)) -> bool {
    let _ = ON_FREED.set(on_freed);
    let class = object.get_type();
    let class = class.as_type_ptr();
    // SAFETY: `class` is alive. It is changed only if it is mutable and has the plain deallocator: a
    // C extension's own may never call a finalizer, or call it on an object that is half gone.
    unsafe {
        let plain = PLAIN_DEALLOCATOR.get().copied().flatten();
        let is_plain = (*class).tp_dealloc.zip(plain).is_some_and(|(a, b)| fn_addr_eq(a, b))
            && ffi::PyType_GetFlags(class) & ffi::Py_TPFLAGS_IMMUTABLETYPE == 0;
        if !is_plain || ffi::PyObject_GC_IsFinalized(object.as_ptr()) != 0 {
            return false;
        }
        let mut replaced = REPLACED.lock();
        match (*class).tp_finalize {
            _ if is_watched(object) => {}
            None => (*class).tp_finalize = Some(report),
            Some(theirs) => {
                replaced.insert(class as usize, theirs);
                (*class).tp_finalize = Some(finalize_and_report);
            }
        }
    }
    true
}

unsafe extern "C" fn report(object: *mut PyObject) {
    if let Some(on_freed) = ON_FREED.get() {
        contain(|| on_freed(object as usize));
    }
}

unsafe extern "C" fn finalize_and_report(object: *mut PyObject) {
    // SAFETY: the interpreter calls a finalizer with a live object, whose classes are alive.
    unsafe {
        let mut classes =
            std::iter::successors(ffi::Py_TYPE(object).as_ref(), |class| class.tp_base.as_ref());
        let find = |class: &PyTypeObject| REPLACED.lock().get(&(&raw const *class).addr()).copied();
        if let Some(theirs) = classes.find_map(find) {
            door::pass1(theirs, object);
        }
        report(object);
    }
}
