//! Looks at Python objects without running any of the program's code.

use std::ffi::CStr;
use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyString, PyType, PyWeakrefReference};

use super::interpreter::is_finalizing;
use crate::text::Text;

macro_rules! names {
    ($($field:ident: $text:literal),* $(,)?) => {
        /// Strings made at import, so that a hook never has to.
        pub struct Names { $(pub $field: Py<PyString>),* }

        fn intern_names(py: Python<'_>) -> Names {
            Names { $($field: PyString::intern(py, $text).unbind()),* }
        }
    };
}

names! {
    active: "_active",
    co_argcount: "co_argcount",
    co_filename: "co_filename",
    co_firstlineno: "co_firstlineno",
    co_flags: "co_flags",
    co_name: "co_name",
    co_qualname: "co_qualname",
    code: "__code__",
    dead: "dead",
    dunder_module: "__module__",
    dunder_name: "__name__",
    getcurrent: "getcurrent",
    gettrace: "gettrace",
    globals: "__globals__",
    greenlet: "greenlet",
    ident: "_ident",
    main_thread: "_main_thread",
    name: "name",
    native_id: "_native_id",
    parent: "parent",
    qualname: "__qualname__",
    settrace: "settrace",
    state_key: "yappi_rs.thread",
    thread_name: "_name",
    threading: "threading",
    wrapped: "__wrapped__",
}

static NAMES: OnceLock<Names> = OnceLock::new();
static METHOD_TYPE: OnceLock<usize> = OnceLock::new();
static SUPPORT: OnceLock<(Py<PyModule>, Text)> = OnceLock::new();

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    // PyO3 would otherwise create this type at the first error, detaching inside a hook.
    py.get_type::<PanicException>();
    let _ = NAMES.set(intern_names(py));
    let _ = METHOD_TYPE.set(py.import("types")?.getattr("MethodType")?.as_ptr() as usize);
    let support = py.import("yappi_rs._support")?;
    let folder = text(&support.getattr("PACKAGE_FOLDER")?).unwrap_or_default();
    let _ = SUPPORT.set((support.unbind(), folder));
    Ok(())
}

#[inline]
pub fn names() -> &'static Names {
    NAMES.get().expect("set at import")
}

/// The address of the static type of bound methods.
#[inline]
pub fn method_type() -> *mut ffi::PyTypeObject {
    METHOD_TYPE.get().copied().unwrap_or(0) as _
}

/// The Python helpers that the core calls, in `yappi_rs/_support.py`.
pub fn support(py: Python<'_>) -> &Bound<'_, PyModule> {
    SUPPORT.get().expect("set at import").0.bind(py)
}

/// The folder of our own Python code, with a separator at the end.
pub fn package_folder() -> &'static Text {
    &SUPPORT.get().expect("set at import").1
}

/// Shows a `ProfilerWarning`, and never raises.
pub fn warn(py: Python<'_>, message: &str) {
    or_none(py, support(py).call_method1("warn", (message,)));
}

/// Drops an error at once. In a hook PyO3 would put that off, keeping the traceback's frames alive.
pub fn or_none<T>(py: Python<'_>, result: PyResult<T>) -> Option<T> {
    result.map_err(|error| error.into_value(py).drop_ref(py)).ok()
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

/// An int that fits 64 bits, signed or unsigned.
pub fn wide_int(object: &Bound<'_, PyAny>) -> Option<i128> {
    let (py, number) = (object.py(), object.cast::<PyInt>().ok()?);
    let signed = or_none(py, number.extract::<i64>()).map(i128::from);
    signed.or_else(|| or_none(py, number.extract::<u64>()).map(i128::from))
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
    // SAFETY: `object` is alive, and the result is a new reference or null.
    let dict = unsafe {
        let dict = ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(object.py(), dict)
    };
    item(&or_none(object.py(), dict)?, name)
}

/// A module that the program has already imported. A hook must never import one.
pub fn imported<'py>(py: Python<'py>, name: &Py<PyString>) -> Option<Bound<'py, PyAny>> {
    if is_finalizing() {
        return None;
    }
    // SAFETY: the interpreter keeps its dictionary of modules until it finalizes.
    let modules = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyImport_GetModuleDict()) }?;
    item(&modules, name)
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

/// The class and its bases, in the order that attributes are looked up.
pub fn lineage<'py>(
    class: &Bound<'py, PyType>,
) -> impl Iterator<Item = Bound<'py, PyType>> + use<'py> {
    class.mro().into_iter().filter_map(|base| base.cast_into().ok())
}

/// `None` if the object's type does not allow one.
pub fn weak_reference(object: &Bound<'_, PyAny>) -> Option<Py<PyWeakrefReference>> {
    or_none(object.py(), PyWeakrefReference::new(object)).map(Bound::unbind)
}
