//! A thread's one slot for a profile function.

use pyo3::ffi::Py_tracefunc;
use pyo3::prelude::*;

use super::door;
use super::layout::{RawState, field};
use super::state::State;

/// Unlike a [`State`], on 3.11 this may be another thread's. So it offers only what the GIL guards.
#[derive(Clone, Copy)]
pub struct ProfileSlot<'py> {
    raw: *mut RawState,
    pub py: Python<'py>,
}

impl<'py> State<'py> {
    #[inline(always)]
    pub fn profile_slot(self) -> ProfileSlot<'py> {
        ProfileSlot { raw: self.raw, py: self.py }
    }

    /// The old object may be freed, which can run Python code.
    pub fn set_profiler(self, function: Option<Py_tracefunc>, object: Option<Bound<'py, PyAny>>) {
        #[cfg(Py_3_12)]
        // SAFETY: the thread is attached, and the call takes a reference of its own.
        unsafe {
            let object = object.as_ref().map_or(std::ptr::null_mut(), Bound::as_ptr);
            door::pass2(pyo3::ffi::PyEval_SetProfile, function, object);
        }
        #[cfg(not(Py_3_12))]
        if let Some(old) = self.profile_slot().replace(function, object) {
            door::release(old);
        }
    }
}

impl<'py> ProfileSlot<'py> {
    #[inline]
    pub fn state_id(self) -> u64 {
        field!(self.raw, id)
    }

    #[inline]
    pub fn function(self) -> Option<Py_tracefunc> {
        field!(self.raw, profile_function)
    }

    pub fn object(self) -> Option<Bound<'py, PyAny>> {
        let object = field!(self.raw, profile_object);
        // SAFETY: the state owns a reference to the object, if it has one.
        unsafe { Bound::from_borrowed_ptr_or_opt(self.py, object) }
    }
}

#[cfg(not(Py_3_12))]
impl<'py> ProfileSlot<'py> {
    /// The slots of every thread of this interpreter.
    ///
    /// # Safety
    /// The caller must be done with these before it next lets Python code run.
    pub unsafe fn all(py: Python<'py>) -> Vec<Self> {
        // SAFETY: the caller's promise, since it has the GIL.
        unsafe { super::state::all_states(py) }.into_iter().map(|raw| Self { raw, py }).collect()
    }

    /// Whether the thread has had an event, and is still inside Python code.
    pub fn is_running(self) -> bool {
        let cframe = field!(self.raw, cframe);
        !field!(self.raw, dict).is_null() && !field!(cframe, current_frame).is_null()
    }

    /// Sets the function without running audit hooks or destructors. Gives the old object.
    pub fn replace(
        self,
        function: Option<Py_tracefunc>,
        object: Option<Bound<'py, PyAny>>,
    ) -> Option<Bound<'py, PyAny>> {
        let object = object.map_or(std::ptr::null_mut(), Bound::into_ptr);
        // SAFETY: the GIL guards these fields, and ownership of both objects moves with the pointers.
        unsafe {
            let old = (&raw mut (*self.raw).profile_object).replace(object);
            (*self.raw).profile_function = function;
            let wanted = function.is_some() || (*self.raw).trace_function.is_some();
            (*(*self.raw).cframe).use_tracing =
                if wanted && (*self.raw).tracing == 0 { 255 } else { 0 };
            Bound::from_owned_ptr_or_opt(self.py, old)
        }
    }
}
