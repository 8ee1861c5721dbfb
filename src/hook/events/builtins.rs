//! Calls of functions and methods written in C. They are named as yappi names them.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyMethodDef, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::events;
use super::interpreter::State;
use super::objects::{class_attribute, lineage, method_type, text, type_c_name};
use super::refresh::{if_steady, refresh};
use super::thread::Recording;
use crate::profile::{Function, FunctionId};
use crate::text::Text;

/// The start of `PyMethodObject`.
#[repr(C)]
struct BoundMethod {
    _head: PyObject,
    function: *mut PyObject,
}

/// A builtin function or method descriptor that is being called.
#[derive(Clone, Copy)]
pub struct Builtin {
    object: *mut PyObject,
    /// The same whether the method is bound or not, and whatever it is bound to.
    definition: *mut PyMethodDef,
}

impl Builtin {
    /// `None` for classes, partials and other callables, whose time is their caller's.
    ///
    /// # Safety
    /// `callable` must be alive for as long as the result is used.
    #[inline(always)]
    pub unsafe fn of(mut callable: *mut PyObject) -> Option<Self> {
        // SAFETY: each cast follows a check of the type.
        unsafe {
            if ffi::Py_TYPE(callable) == method_type() {
                callable = (*callable.cast::<BoundMethod>()).function;
            }
            let class = ffi::Py_TYPE(callable);
            let definition = if class == &raw mut ffi::PyMethodDescr_Type {
                (*callable.cast::<ffi::PyMethodDescrObject>()).d_method
            } else if class == &raw mut ffi::PyCFunction_Type
                || class == &raw mut ffi::PyCMethod_Type
            {
                (*callable.cast::<ffi::PyCFunctionObject>()).m_ml
            } else {
                return None;
            };
            Some(Self { object: callable, definition })
        }
    }

    /// `None` for one of ours.
    pub fn describe(self, py: Python<'_>) -> Option<Function> {
        // SAFETY: the object is alive, with its definition, and is one of the two types in `of`.
        let (name, owner, module) = unsafe {
            let name = CStr::from_ptr((*self.definition).ml_name);
            let borrowed = |object| Bound::from_borrowed_ptr_or_opt(py, object);
            if ffi::Py_TYPE(self.object) == &raw mut ffi::PyMethodDescr_Type {
                let owner = borrowed((*self.object.cast::<ffi::PyDescrObject>()).d_type.cast());
                (name, owner.and_then(|owner| owner.cast_into().ok()), None)
            } else {
                let function = self.object.cast::<ffi::PyCFunctionObject>();
                let owner = borrowed((*function).m_self).and_then(|it| self.owner(&it, name));
                (name, owner, borrowed((*function).m_module).and_then(|module| text(&module)))
            }
        };
        let (name, owner) = (name.to_bytes(), owner.as_ref().map(type_c_name));
        let module = module.unwrap_or_else(|| "builtins".into());
        let name = match owner {
            Some(owner) => Text::join(&[b"<method '", name, b"' of '", owner, b"' objects>"]),
            None => Text::new(name),
        };
        let is_ours = owner.unwrap_or(module.as_bytes()).starts_with(b"yappi_rs.");
        (!is_ours).then(|| Function::builtin(module, name))
    }

    /// The class that defines this method of `receiver`.
    fn owner<'py>(self, receiver: &Bound<'py, PyAny>, name: &CStr) -> Option<Bound<'py, PyType>> {
        let name = name.to_str().ok()?;
        lineage(&receiver.get_type()).find(|class| {
            // SAFETY: `found` is alive until the comparison is over.
            let is_it = |found: Bound<'_, PyAny>| unsafe {
                ffi::Py_TYPE(found.as_ptr()) == &raw mut ffi::PyMethodDescr_Type
                    && Self::of(found.as_ptr()).is_some_and(|it| it.definition == self.definition)
            };
            class_attribute(class, name).is_some_and(is_it)
        })
    }
}

#[inline(always)]
pub fn entry(state: State<'_>, builtin: Builtin) {
    let done = if_steady(state, |recording| {
        let known = *recording.builtins.get(&(builtin.definition as usize))?;
        enter(state, recording, builtin, known);
        Some(())
    });
    if done.is_none() {
        slow_entry(state, builtin);
    }
}

#[inline(always)]
fn enter(state: State<'_>, recording: &mut Recording, builtin: Builtin, id: Option<FunctionId>) {
    if let Some(id) = id {
        let activation = state.activation(builtin.definition.cast());
        recording.recorder.enter(id.into(), activation, || recording.clock.now());
    }
}

#[inline(never)]
fn slow_entry(state: State<'_>, builtin: Builtin) -> Option<()> {
    let (active, key) = (refresh(state, true)?, builtin.definition as usize);
    (!active.options.before_program.load(Relaxed)).then_some(())?;
    let id = active.record(state, |recording| recording.builtins.get(&key).copied())?;
    let id = id.unwrap_or_else(|| {
        Some(active.session.ledger.functions.intern(builtin.describe(state.py)?))
    });
    active.record(state, |recording| {
        recording.builtins.insert(key, id);
        enter(state, recording, builtin, id);
    })
}

#[inline(always)]
pub fn exit(state: State<'_>, builtin: Builtin) {
    events::record(state, false, |recording| {
        let (activation, now) =
            (state.activation(builtin.definition.cast()), recording.clock.now());
        if !recording.recorder.exit_innermost(activation, now)
            && recording.builtins.get(&activation.code).is_some_and(Option::is_some)
        {
            recording.recorder.exit(activation, now);
        }
    });
}

/// What the rows of a builtin are called; `None` for any other object.
pub fn full_name(callable: &Bound<'_, PyAny>) -> Option<Text> {
    // SAFETY: `callable` outlives this call.
    Some(unsafe { Builtin::of(callable.as_ptr()) }?.describe(callable.py())?.full_name())
}
