//! Looks at Python objects without running any of the program's code.

use std::ffi::{CStr, OsString};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{
    PyBytes, PyCFunction, PyDict, PyFunction, PyInt, PyString, PyType, PyWeakrefReference,
};
use yrs_model::Text;
use yrs_recorder::Activation;

use super::door;
use super::layout::{RawFrame, field, untagged};

/// Drops an error at once. In a hook PyO3 would put that off, and keep alive the traceback's frames or the object
/// that lacked an attribute. So the interpreter is given the error back, and frees it.
pub fn or_none<T>(py: Python<'_>, result: PyResult<T>) -> Option<T> {
    #[cold]
    fn clear(py: Python<'_>, error: PyErr) {
        error.restore(py);
        // SAFETY: the thread is attached.
        unsafe { door::pass0(ffi::PyErr_Clear) }
    }
    result.map_err(|error| clear(py, error)).ok()
}

pub fn text(object: &Bound<'_, PyAny>) -> Option<Text> {
    let string = object.cast::<PyString>().ok()?;
    if let Some(valid) = or_none(object.py(), string.to_str()) {
        return Some(valid.into());
    }
    // SAFETY: `string` is a live str, and the result is a new reference or null.
    let bytes = unsafe {
        let (encoding, errors) = (c"utf-8".as_ptr(), c"surrogatepass".as_ptr());
        let bytes = ffi::PyUnicode_AsEncodedString(string.as_ptr(), encoding, errors);
        Bound::from_owned_ptr_or_err(object.py(), bytes)
    };
    Some(Text::new(or_none(object.py(), bytes)?.cast::<PyBytes>().ok()?.as_bytes()))
}

/// A `str` or `bytes`, as the system would be given it.
pub fn system_string(object: &Bound<'_, PyAny>) -> Option<OsString> {
    #[cfg(unix)]
    if let Ok(bytes) = object.cast::<PyBytes>() {
        return Some(std::os::unix::ffi::OsStringExt::from_vec(bytes.as_bytes().to_vec()));
    }
    or_none(object.py(), object.cast::<PyString>().ok()?.extract())
}

/// The value of an int that fits 64 bits, signed or unsigned.
pub fn wide_int(object: &Bound<'_, PyAny>) -> Option<i128> {
    let (py, number) = (object.py(), object.cast::<PyInt>().ok()?);
    let signed = or_none(py, number.extract::<i64>()).map(i128::from);
    signed.or_else(|| or_none(py, number.extract::<u64>()).map(i128::from))
}

/// For a flag, which is a bool or an int.
pub fn is_true(flag: &Bound<'_, PyAny>) -> bool {
    wide_int(flag).is_some_and(|it| it != 0)
}

/// `None` for an empty cell, and for any other object.
pub fn cell_contents<'py>(cell: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the object is alive, and for a cell `PyCell_Get` gives a new reference or null.
    unsafe {
        let contents =
            (ffi::PyCell_Check(cell.as_ptr()) != 0).then(|| ffi::PyCell_Get(cell.as_ptr()))?;
        Bound::from_owned_ptr_or_opt(cell.py(), contents)
    }
}

/// Reading `__code__` would call the program's audit hooks.
pub fn code_address(function: &Bound<'_, PyFunction>) -> usize {
    // SAFETY: it is a live function, and the result is only borrowed.
    unsafe { ffi::PyFunction_GetCode(function.as_ptr()) }.addr()
}

pub fn function_globals<'py>(function: &Bound<'py, PyFunction>) -> Bound<'py, PyAny> {
    // SAFETY: it is a live function, and every function has globals.
    unsafe {
        Bound::from_borrowed_ptr(function.py(), ffi::PyFunction_GetGlobals(function.as_ptr()))
    }
}

/// For objects of the interpreter's own types only, whose attributes are plain data.
pub fn attribute<'py>(
    object: &Bound<'py, PyAny>,
    name: &Py<PyString>,
) -> Option<Bound<'py, PyAny>> {
    or_none(object.py(), object.getattr(name))
}

pub fn item<'py>(
    dict: &Bound<'py, PyAny>,
    key: impl IntoPyObject<'py>,
) -> Option<Bound<'py, PyAny>> {
    or_none(dict.py(), dict.cast::<PyDict>().ok()?.get_item(key))?
}

/// An entry of the object's own `__dict__`.
pub fn own_attribute<'py>(
    object: &Bound<'py, PyAny>,
    name: &Py<PyString>,
) -> Option<Bound<'py, PyAny>> {
    item(&own_dictionary(object)?, name)
}

/// An attribute that is stored in the object, or that compiled code gives. Properties and `__getattr__` are not run.
pub fn stored_attribute<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> Option<Bound<'py, PyAny>> {
    let py = object.py();
    let is_compiled = |it: Bound<'_, PyAny>| {
        matches!(type_c_name(&it.get_type()), b"member_descriptor" | b"getset_descriptor")
    };
    if !inherited_attribute(&object.get_type(), name).is_none_or(is_compiled) {
        return item(&own_dictionary(object)?, name);
    }
    // SAFETY: both objects are alive, and the result is a new reference or null.
    or_none(py, unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            door::pass2(ffi::PyObject_GenericGetAttr, object.as_ptr(), name.as_ptr()),
        )
    })
}

pub fn own_dictionary<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: `object` is alive, and the result is a new reference or null.
    let dict = unsafe {
        let dict = door::pass2(ffi::PyObject_GenericGetDict, object.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(object.py(), dict)
    };
    or_none(object.py(), dict)
}

/// A module that the program has already imported. A hook must never import one.
pub fn imported<'py>(py: Python<'py>, name: &Py<PyString>) -> Option<Bound<'py, PyAny>> {
    item(modules(py)?.as_any(), name)
}

pub fn modules(py: Python<'_>) -> Option<Bound<'_, PyDict>> {
    if door::is_finalizing() {
        return None;
    }
    // SAFETY: the interpreter keeps its dictionary of modules until it finalizes.
    let modules = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyImport_GetModuleDict()) }?;
    modules.cast_into().ok()
}

fn is_list_or_deque(object: &Bound<'_, PyAny>) -> bool {
    matches!(type_c_name(&object.get_type()), b"list" | b"collections.deque")
}

/// The item at one end of a list or a deque.
pub fn end_item<'py>(items: &Bound<'py, PyAny>, is_last: bool) -> Option<Bound<'py, PyAny>> {
    is_list_or_deque(items).then(|| or_none(items.py(), items.get_item(-isize::from(is_last))))?
}

/// Of a list or a deque.
pub fn length(items: &Bound<'_, PyAny>) -> Option<usize> {
    is_list_or_deque(items).then(|| or_none(items.py(), items.len()))?
}

/// The C-level name of a type, which for a built-in one includes its module.
pub fn type_c_name<'a>(class: &'a Bound<'_, PyType>) -> &'a [u8] {
    // SAFETY: every type has a name. Only renaming the class frees it, and callers use it at once.
    unsafe { CStr::from_ptr((*class.as_type_ptr()).tp_name) }.to_bytes()
}

pub fn class_name(object: &Bound<'_, PyAny>) -> Text {
    Text::new(type_c_name(&object.get_type())).after_last(".")
}

/// An entry of the class's own dictionary.
pub fn class_attribute<'py>(
    class: &Bound<'py, PyType>,
    name: impl IntoPyObject<'py>,
) -> Option<Bound<'py, PyAny>> {
    // SAFETY: `class` is a live type. The result is a new reference from 3.12, before that borrowed.
    let dict = unsafe {
        #[cfg(Py_3_12)]
        let dict =
            Bound::from_owned_ptr_or_opt(class.py(), ffi::PyType_GetDict(class.as_type_ptr()));
        #[cfg(not(Py_3_12))]
        let dict = Bound::from_borrowed_ptr_or_opt(class.py(), (*class.as_type_ptr()).tp_dict);
        dict
    };
    item(&dict?, name)
}

super::linking::interpreter_functions! {
    #[cfg(not(Py_3_13))]
    fn _PyType_Lookup(
        class: *mut ffi::PyTypeObject,
        name: *mut ffi::PyObject,
    ) -> *mut ffi::PyObject;
    #[cfg(Py_3_13)]
    fn _PyType_LookupRef(
        class: *mut ffi::PyTypeObject,
        name: *mut ffi::PyObject,
    ) -> *mut ffi::PyObject;
}

/// An entry of the dictionary of the class or of a base, found through the interpreter's cache.
pub fn inherited_attribute<'py>(
    class: &Bound<'py, PyType>,
    name: &Bound<'py, PyString>,
) -> Option<Bound<'py, PyAny>> {
    let (py, class, name) = (class.py(), class.as_type_ptr(), name.as_ptr());
    // SAFETY: both objects are alive. The result is null, with no exception set, or else from 3.13 a new reference and
    // before that a borrowed one.
    unsafe {
        #[cfg(Py_3_13)]
        return Bound::from_owned_ptr_or_opt(py, _PyType_LookupRef(class, name));
        #[cfg(not(Py_3_13))]
        return Bound::from_borrowed_ptr_or_opt(py, _PyType_Lookup(class, name));
    }
}

/// The class and its bases, in the order that attributes are looked up.
pub fn mro<'py>(class: &Bound<'py, PyType>) -> impl Iterator<Item = Bound<'py, PyType>> + use<'py> {
    class.mro().into_iter().filter_map(|base| base.cast_into().ok())
}

/// `None` if the object's type does not allow weak references.
pub fn weak_reference(object: &Bound<'_, PyAny>) -> Option<Py<PyWeakrefReference>> {
    // SAFETY: `object` is alive, and the result is a new weak reference or null.
    or_none(object.py(), unsafe {
        let weak = door::pass2(ffi::PyWeakref_NewRef, object.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(object.py(), weak).map(|it| it.cast_into_unchecked().unbind())
    })
}

/// A weak reference which, for as long as it is kept, calls `notify` as the object is freed.
pub fn when_collected(
    object: &Bound<'_, PyAny>,
    notify: impl Fn() + Send + Sync + 'static,
) -> Option<Py<PyWeakrefReference>> {
    let weak = door::without_collecting(object.py(), |py| {
        let callback = PyCFunction::new_closure(py, None, None, move |_, _| notify())?;
        PyWeakrefReference::new_with(object, callback)
    });
    or_none(object.py(), weak).map(Bound::unbind)
}

/// Whether this is what an async generator's own `yield` hands out, as opposed to an `await`.
#[inline]
pub fn is_async_generator_item(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: a live object has a type, and a type has a name.
    let name = unsafe { CStr::from_ptr((*ffi::Py_TYPE(value.as_ptr())).tp_name) };
    name == c"async_generator_wrapped_value"
}

/// A builtin function that is called straight through `function`. That skips the usual recursion
/// check, which could raise into the program.
pub fn direct_callable(py: Python<'_>, function: ffi::vectorcallfunc) -> PyResult<Py<PyAny>> {
    let object = PyCFunction::new_closure(py, Some(c"yappi_rs_hook"), None, |_, _| ())?;
    // SAFETY: the object is a builtin function that no other thread has seen.
    unsafe { (*object.as_ptr().cast::<ffi::PyCFunctionObject>()).vectorcall = Some(function) };
    Ok(object.into_any().unbind())
}

/// A coroutine's frame is embedded in it. Once it has finished, its code's address may be stale.
pub fn coroutine_activation(object: &Bound<'_, PyAny>) -> Option<Activation> {
    // SAFETY: a live object has a type, and a type has a size.
    let size = unsafe {
        (ffi::PyCoro_CheckExact(object.as_ptr()) != 0)
            .then(|| (*ffi::Py_TYPE(object.as_ptr())).tp_basicsize)
    }?;
    // The type's size includes the frame up to its variables.
    let offset = size as usize - std::mem::offset_of!(RawFrame, first_local);
    let frame = object.as_ptr().wrapping_byte_add(offset).cast::<RawFrame>();
    Some(Activation { code: untagged(field!(frame, code)).addr(), frame: frame.addr() })
}
