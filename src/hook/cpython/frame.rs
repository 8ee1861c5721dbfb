//! The interpreter's frames.

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use yrs_model::Text;
use yrs_recorder::Activation;

use super::layout::{OWNED_BY_GENERATOR, RawFrame, code_of, field, untagged};
use super::objects::{attribute, cell_contents, function_globals, item, or_none, text};
use super::strings::strings;

/// A frame on the calling thread's stack, valid until the event being handled is over.
#[derive(Clone, Copy)]
pub struct Frame<'py> {
    pub(super) raw: *mut RawFrame,
    pub(super) py: Python<'py>,
}

impl<'py> Frame<'py> {
    #[inline]
    pub fn activation(self) -> Activation {
        Activation { code: self.code(), frame: self.raw as usize }
    }

    #[inline]
    pub fn code(self) -> usize {
        untagged(field!(self.raw, code)) as usize
    }

    #[inline]
    pub fn is_resumable(self) -> bool {
        field!(self.raw, owner) == OWNED_BY_GENERATOR
    }

    /// Whether the frame's code has any of these `CO_` flags.
    pub fn has_flag(self, flags: i32) -> bool {
        code_of(self.raw).is_some_and(|code| field!(code, flags) & flags != 0)
    }

    fn object(self, reference: *mut PyObject) -> Option<Bound<'py, PyAny>> {
        // SAFETY: a running frame keeps its code, function and locals alive.
        unsafe { Bound::from_borrowed_ptr_or_opt(self.py, untagged(reference)) }
    }

    pub fn code_object(self) -> Option<Bound<'py, PyAny>> {
        self.object(field!(self.raw, code))
    }

    #[inline]
    pub fn borrowed_code(self) -> Borrowed<'py, 'py, PyAny> {
        // SAFETY: a running frame has code, and keeps it alive.
        unsafe { Borrowed::from_ptr_or_opt(self.py, self.code() as _).unwrap_unchecked() }
    }

    pub fn function(self) -> Option<Bound<'py, PyAny>> {
        self.object(field!(self.raw, function))
    }

    /// The name of the module that the frame's function belongs to.
    pub fn module(self) -> Option<Text> {
        text(&self.module_name()?)
    }

    /// Whether that name begins with `start`.
    pub fn is_in_module(self, start: &str) -> bool {
        let name = self.module_name().and_then(|it| it.cast_into::<PyString>().ok());
        name.is_some_and(|it| or_none(self.py, it.to_str()).is_some_and(|it| it.starts_with(start)))
    }

    fn module_name(self) -> Option<Bound<'py, PyAny>> {
        let function = self.function().filter(|_| self.has_function())?;
        item(&function_globals(function.cast().ok()?), &strings().dunder_name)
    }

    /// False for the frame that the interpreter puts round a specialized `__init__`.
    pub fn has_function(self) -> bool {
        code_of(self.raw).is_some()
    }

    /// `self`, for a method.
    pub fn first_argument(self) -> Option<Bound<'py, PyAny>> {
        self.argument(0)
    }

    pub fn argument(self, position: u8) -> Option<Bound<'py, PyAny>> {
        // Past the arguments a slot holds whatever was left there.
        let code = code_of(self.raw)?;
        if field!(code, argument_count) <= position.into() {
            return None;
        }
        // SAFETY: the arguments are the first of the variables.
        unsafe { self.variable_at(position.into()) }
    }

    /// The value of a local variable, if it is set.
    pub fn variable(self, name: &str) -> Option<Bound<'py, PyAny>> {
        code_of(self.raw)?;
        let names = attribute(&self.code_object()?, &strings().co_varnames)?;
        let is_named = |it: Bound<'_, PyAny>| it.cast::<PyString>().is_ok_and(|it| it == name);
        let position = names.cast::<PyTuple>().ok()?.iter().position(is_named)?;
        // SAFETY: those are the names of the first variables.
        unsafe { self.variable_at(position) }
    }

    /// # Safety
    /// The code must have a variable at this position.
    unsafe fn variable_at(self, position: usize) -> Option<Bound<'py, PyAny>> {
        // SAFETY: the variables follow each other, and each is null or a reference.
        let argument =
            self.object(unsafe { *(&raw const (*self.raw).first_local).add(position) })?;
        // SAFETY: `argument` is alive.
        let is_cell = unsafe { ffi::PyCell_Check(argument.as_ptr()) } != 0;
        if is_cell { cell_contents(&argument) } else { Some(argument) }
    }

    /// The opcode being executed, and its argument.
    #[cfg(not(Py_3_12))]
    #[inline]
    pub fn instruction(self) -> [u8; 2] {
        // SAFETY: a frame that has an event has started, so this points into its bytecode.
        unsafe { *(*self.raw).instruction }
    }
}
