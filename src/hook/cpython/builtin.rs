//! Functions and methods written in C. They are named as yappi names them.

use std::ffi::CStr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyMethodDef, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::string::PyStringData;
use pyo3::types::{PyString, PyType};
use yrs_model::{Function, Text};

use super::door;
use super::objects::{class_attribute, mro, or_none, text, type_c_name};

/// The static type of bound methods, which PyO3 does not declare.
static METHOD_TYPE: AtomicPtr<PyTypeObject> = AtomicPtr::new(std::ptr::null_mut());

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    METHOD_TYPE.store(door::import(py, c"types", c"MethodType")?.as_ptr().cast(), Relaxed);
    Ok(())
}

/// The start of `PyMethodObject`.
#[repr(C)]
struct BoundMethod {
    _head: PyObject,
    function: *mut PyObject,
}

/// A builtin function or method descriptor.
#[derive(Clone, Copy)]
pub struct Builtin<'a, 'py> {
    object: Borrowed<'a, 'py, PyAny>,
    definition: *mut PyMethodDef,
    is_descriptor: bool,
}

/// The two addresses that determine a builtin's name, for as long as neither is freed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BuiltinKey {
    definition: usize,
    origin: usize,
}

impl<'a, 'py> Builtin<'a, 'py> {
    /// `None` for classes, partials and other callables, whose time is their caller's.
    #[inline(always)]
    pub fn of(mut object: Borrowed<'a, 'py, PyAny>) -> Option<Self> {
        // SAFETY: each cast follows a check of the type, and a method keeps its function alive.
        unsafe {
            if ffi::Py_TYPE(object.as_ptr()) == METHOD_TYPE.load(Relaxed) {
                let function = (*object.as_ptr().cast::<BoundMethod>()).function;
                object = Borrowed::from_ptr(object.py(), function);
            }
            let class = ffi::Py_TYPE(object.as_ptr());
            let is_descriptor = class == &raw mut ffi::PyMethodDescr_Type;
            let definition = if is_descriptor {
                (*object.as_ptr().cast::<ffi::PyMethodDescrObject>()).d_method
            } else if class == &raw mut ffi::PyCFunction_Type
                || class == &raw mut ffi::PyCMethod_Type
            {
                (*object.as_ptr().cast::<ffi::PyCFunctionObject>()).m_ml
            } else {
                return None;
            };
            Some(Self { object, definition, is_descriptor })
        }
    }

    /// The address of its `PyMethodDef`: the same whether or not a method is bound, and to whatever object.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.definition as usize
    }

    /// `[class, module name, receiver]`. A descriptor has only the first, and a function only the other two.
    #[inline(always)]
    fn parts(self) -> [Option<Borrowed<'a, 'py, PyAny>>; 3] {
        let (object, null) = (self.object.as_ptr(), std::ptr::null_mut());
        // SAFETY: the object is of the type that `of` found, and keeps what it points at alive.
        unsafe {
            let function = object.cast::<ffi::PyCFunctionObject>();
            match self.is_descriptor {
                true => [(*object.cast::<ffi::PyDescrObject>()).d_type.cast(), null, null],
                false => [null, (*function).m_module, (*function).m_self],
            }
            .map(|part| Borrowed::from_ptr_or_opt(self.object.py(), part))
        }
    }

    /// The class or the module name that, with the definition, decides the builtin's name.
    #[inline(always)]
    fn origin(self) -> Option<Borrowed<'a, 'py, PyAny>> {
        let [class, module, receiver] = self.parts();
        // SAFETY: an object keeps its class alive.
        let class_of = |it: Borrowed<'a, 'py, PyAny>| unsafe {
            Borrowed::from_ptr(it.py(), ffi::Py_TYPE(it.as_ptr()).cast())
        };
        class.or(module).or_else(|| receiver.map(class_of))
    }

    #[inline(always)]
    pub fn key(self) -> BuiltinKey {
        let origin = self.origin().map_or(0, |origin| origin.as_ptr() as usize);
        BuiltinKey { definition: self.address(), origin }
    }

    /// Whether the key can never be reused by another builtin. That holds for the methods of static types,
    /// whereas pybind11, cffi and PyO3 free a definition along with its function.
    pub fn is_permanent(self) -> bool {
        // SAFETY: a descriptor's origin is a live type.
        let flags =
            |class: Borrowed<'_, '_, _>| unsafe { ffi::PyType_GetFlags(class.as_ptr().cast()) };
        self.parts()[0].is_some_and(|class| flags(class) & ffi::Py_TPFLAGS_HEAPTYPE == 0)
    }

    fn name(self) -> &'a CStr {
        // SAFETY: a definition, with its name, outlives the objects that are made from it.
        unsafe { CStr::from_ptr((*self.definition).ml_name) }
    }

    /// Gives `look` the names of the builtin and of its origin, which tell apart two builtins with one key.
    #[inline]
    pub fn with_names<R>(self, look: impl FnOnce([&[u8]; 2]) -> R) -> R {
        let origin = self.origin();
        let origin = origin.as_deref().and_then(|origin| match origin.cast::<PyString>() {
            // SAFETY: PyO3 knows this Python's strings. Encoding could fail, and so start the collector.
            Ok(module) => match or_none(module.py(), unsafe { module.data() })? {
                PyStringData::Ucs1(bytes) => Some(bytes),
                _ => None,
            },
            Err(_) => origin.cast::<PyType>().ok().map(type_c_name),
        });
        look([self.name().to_bytes(), origin.unwrap_or_default()])
    }

    /// `None` for yappi_rs's own builtins.
    pub fn describe(self) -> Option<Function> {
        let [class, module, receiver] = self.parts();
        let class = class.and_then(|class| class.to_owned().cast_into().ok());
        let class = class.or_else(|| self.defining_class(receiver.as_deref()?));
        let (name, class) = (self.name().to_bytes(), class.as_ref().map(type_c_name));
        let module = module.and_then(|module| text(&module)).unwrap_or_else(|| "builtins".into());
        let name = match class {
            Some(class) => Text::join(&[b"<method '", name, b"' of '", class, b"' objects>"]),
            None => Text::new(name),
        };
        let is_ours = class.unwrap_or(module.as_bytes()).starts_with(b"yappi_rs.");
        (!is_ours).then(|| Function::builtin(module, name))
    }

    fn defining_class(self, receiver: &Bound<'py, PyAny>) -> Option<Bound<'py, PyType>> {
        let name = self.name().to_str().ok()?;
        let is_it = |member: Bound<'_, PyAny>| {
            let member = Builtin::of(member.as_borrowed());
            member.is_some_and(|it| it.is_descriptor && it.definition == self.definition)
        };
        mro(&receiver.get_type()).find(|class| class_attribute(class, name).is_some_and(is_it))
    }
}
