//! The one door through which Rust lets Python code run. `clippy.toml` forbids the others.
//!
//! Before 3.14, Python ends a daemon thread with `pthread_exit` if it wants the GIL during
//! finalization, and unwinding through Rust would abort the process. Behind this door such a thread
//! hangs instead, as it does in later Pythons.
//!
//! Python code also runs where an object is freed, and on 3.11 wherever the collector can start, so
//! calls that free or allocate objects pass through here too.

use std::ffi::{CStr, c_int};
use std::ops::Deref;
use std::ptr::null_mut;

use parking_lot::Mutex;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;

struct Hang;

impl Drop for Hang {
    fn drop(&mut self) {
        loop {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }
}

macro_rules! pass {
    ($name:ident($($argument:ident: $Type:ident),*)) => {
        /// Calls a C function in which Python code may run.
        ///
        /// # Safety
        /// As for calling the function directly.
        #[inline(never)]
        pub unsafe fn $name<$($Type,)* R>(
            function: unsafe extern "C" fn($($Type),*) -> R,
            $($argument: $Type),*
        ) -> R {
            // SAFETY: the signature is the same, except that the function may unwind, which
            // `black_box` keeps the optimizer from ruling out. The rest is the caller's promise.
            unsafe {
                let function = std::mem::transmute::<
                    *const (),
                    unsafe extern "C-unwind" fn($($Type),*) -> R,
                >(std::hint::black_box(function as *const ()));
                let hang = Hang;
                let result = function($($argument),*);
                std::mem::forget(hang);
                result
            }
        }
    };
}

pass!(pass0());
pass!(pass1(a: A));
pass!(pass2(a: A, b: B));
pass!(pass3(a: A, b: B, c: C));
pass!(pass4(a: A, b: B, c: C, d: D));
pass!(pass5(a: A, b: B, c: C, d: D, e: E));

#[cfg(not(Py_3_13))]
super::linking::interpreter_functions! {
    fn _Py_IsFinalizing() -> c_int;
}
#[cfg(Py_3_13)]
use ffi::Py_IsFinalizing as _Py_IsFinalizing;

pub fn is_finalizing() -> bool {
    // SAFETY: it only reads a flag.
    unsafe { _Py_IsFinalizing() != 0 }
}

/// For a caller that passes any exception on. Otherwise use [`super::support::call_unseen`].
pub fn call<'py, const N: usize>(
    function: &Bound<'py, PyAny>,
    arguments: [&Bound<'_, PyAny>; N],
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = arguments.map(Bound::as_ptr);
    // SAFETY: the objects are alive, and the result is a new reference or null.
    unsafe {
        let result =
            pass4(ffi::PyObject_Vectorcall, function.as_ptr(), arguments.as_ptr(), N, null_mut());
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

/// `module.name`, importing the module if need be.
pub fn import<'py>(py: Python<'py>, module: &CStr, name: &CStr) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: both are C strings, and each result is a new reference or null.
    unsafe {
        let module = pass1(ffi::PyImport_ImportModule, module.as_ptr());
        let module = Bound::from_owned_ptr_or_err(py, module)?;
        let found = pass2(ffi::PyObject_GetAttrString, module.as_ptr(), name.as_ptr());
        Bound::from_owned_ptr_or_err(py, found)
    }
}

pub fn equals(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> PyResult<bool> {
    // SAFETY: both are alive.
    let outcome: c_int =
        unsafe { pass3(ffi::PyObject_RichCompareBool, a.as_ptr(), b.as_ptr(), ffi::Py_EQ) };
    if outcome < 0 { Err(PyErr::fetch(a.py())) } else { Ok(outcome != 0) }
}

pub fn repr(object: &Bound<'_, PyAny>) -> PyResult<String> {
    // SAFETY: `object` is alive, and the result is a new reference or null.
    let shown = unsafe {
        Bound::from_owned_ptr_or_err(object.py(), pass1(ffi::PyObject_Repr, object.as_ptr()))
    };
    Ok(shown?.cast::<PyString>()?.to_string_lossy().into_owned())
}

/// `os.fspath`.
pub fn file_system_path<'py>(path: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: `path` is alive, and the result is a new reference or null.
    unsafe { Bound::from_owned_ptr_or_err(path.py(), pass1(ffi::PyOS_FSPath, path.as_ptr())) }
}

/// Drops a reference to an object that may be the program's, and so may have a finalizer.
pub fn release(object: Bound<'_, PyAny>) {
    // SAFETY: the reference is ours to give up.
    unsafe { pass1(ffi::Py_DecRef, object.into_ptr()) }
}

/// Makes objects that the collector tracks. On 3.11 that could start a collection, which is put off.
pub fn without_collecting<'py, R>(py: Python<'py>, make: impl FnOnce(Python<'py>) -> R) -> R {
    // SAFETY: the thread is attached, and holds the GIL throughout, so no other sees the collector off.
    let was_on = cfg!(not(Py_3_12)) && unsafe { ffi::PyGC_Disable() } != 0;
    let made = make(py);
    if was_on {
        // SAFETY: as above.
        unsafe { ffi::PyGC_Enable() };
    }
    made
}

/// One of the program's objects, stored where only an attached thread that holds none of our locks drops it.
pub struct Owned(Option<Py<PyAny>>);

impl From<Bound<'_, PyAny>> for Owned {
    fn from(object: Bound<'_, PyAny>) -> Self {
        Self(Some(object.unbind()))
    }
}

impl Deref for Owned {
    type Target = Py<PyAny>;
    fn deref(&self) -> &Py<PyAny> {
        self.0.as_ref().expect("taken only when dropped")
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(object) = self.0.take() {
            // SAFETY: the thread is attached, as the type requires, and the reference is ours to give up.
            unsafe { pass1(ffi::Py_DecRef, object.into_ptr()) }
        }
    }
}

/// One of the program's objects, stored where it may be dropped by any thread and under any lock. Dropping
/// only queues the reference, which the next [`release_dropped`] releases.
pub struct ProgramObject<T>(Option<Py<T>>);

static DROPPED: Mutex<Vec<Py<PyAny>>> = Mutex::new(Vec::new());

/// The lock is never waited for long, since a forked child may have inherited it held.
fn with_dropped<R>(work: impl FnOnce(&mut Vec<Py<PyAny>>) -> R) -> Option<R> {
    (0..100).find_map(|_| DROPPED.try_lock()).map(|mut dropped| work(&mut dropped))
}

impl<T> From<Py<T>> for ProgramObject<T> {
    fn from(object: Py<T>) -> Self {
        Self(Some(object))
    }
}

impl<T> Deref for ProgramObject<T> {
    type Target = Py<T>;
    fn deref(&self) -> &Py<T> {
        self.0.as_ref().expect("taken only when dropped")
    }
}

impl<T> Drop for ProgramObject<T> {
    fn drop(&mut self) {
        with_dropped(|dropped| dropped.extend(self.0.take().map(Py::into_any)));
        std::mem::forget(self.0.take());
    }
}

pub fn release_dropped(py: Python<'_>) {
    let dropped = with_dropped(std::mem::take).unwrap_or_default();
    for object in dropped {
        release(object.into_bound(py));
    }
}

/// For the destructor of one of our Python objects, which may be freed while an exception is propagating.
/// Nothing is done once Python is finalizing.
#[allow(deprecated)] // 3.11 has no other way to set an exception aside.
pub fn when_freed(work: impl FnOnce(Python<'_>) -> PyResult<()>) {
    if is_finalizing() {
        return;
    }
    Python::attach(|py| {
        let (mut class, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the thread is attached, and the three references are handed straight back.
        unsafe {
            ffi::PyErr_Fetch(&mut class, &mut value, &mut traceback);
            drop(work(py));
            ffi::PyErr_Restore(class, value, traceback);
        }
    });
}
