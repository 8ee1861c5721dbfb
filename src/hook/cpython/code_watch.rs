//! Reports each code object that is freed, before its address can be used again, and from 3.12 each that is made.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::panics::contain;
pub use watching::watch;

static ON_FREED: OnceLock<fn(usize)> = OnceLock::new();
static FREED: AtomicU64 = AtomicU64::new(0);

/// While this count stays the same, an address stands for one code object. `None` on 3.11, which reports only
/// the code that is watched. Call only after [`start`] has succeeded.
pub fn freed_so_far() -> Option<u64> {
    cfg!(Py_3_12).then(|| FREED.load(SeqCst))
}

/// Only one thread at a time may call this, and only the first `on_freed` is kept.
pub fn start(py: Python<'_>, on_freed: fn(usize)) -> PyResult<()> {
    let _ = ON_FREED.set(on_freed);
    watching::start(py)
}

#[cfg(Py_3_12)]
static ON_CREATED: OnceLock<fn(&Bound<'_, PyAny>)> = OnceLock::new();

/// As [`start`], for new code. `on_created` must leave no exception set.
#[cfg(Py_3_12)]
pub fn report_created(py: Python<'_>, on_created: fn(&Bound<'_, PyAny>)) -> PyResult<()> {
    let _ = ON_CREATED.set(on_created);
    watching::start(py)
}

fn report(code: *mut PyObject) {
    FREED.fetch_add(1, SeqCst);
    if let Some(on_freed) = ON_FREED.get() {
        contain(|| on_freed(code as usize));
    }
}

#[cfg(Py_3_12)]
mod watching {
    use std::ffi::c_int;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use pyo3::ffi::PyObject;
    use pyo3::prelude::*;

    const CREATED: c_int = 0;
    const DESTROYED: c_int = 1;

    crate::hook::cpython::linking::interpreter_functions! {
        fn PyCode_AddWatcher(callback: extern "C" fn(c_int, *mut PyObject) -> c_int) -> c_int;
    }

    extern "C" fn on_event(event: c_int, code: *mut PyObject) -> c_int {
        if event == DESTROYED {
            super::report(code);
        } else if let Some(on_created) = super::ON_CREATED.get().filter(|_| event == CREATED) {
            // SAFETY: the interpreter calls this attached, with a code object that is complete.
            let code = unsafe { Borrowed::from_ptr(Python::assume_attached(), code) };
            super::contain(|| on_created(&code));
        }
        0
    }

    pub fn start(py: Python<'_>) -> PyResult<()> {
        static WATCHING: AtomicBool = AtomicBool::new(false);
        // SAFETY: the thread is attached, and the callback lives as long as the process.
        if !WATCHING.load(Relaxed) && unsafe { PyCode_AddWatcher(on_event) } < 0 {
            return Err(PyErr::fetch(py));
        }
        WATCHING.store(true, Relaxed);
        Ok(())
    }

    pub fn watch(_code: &Bound<'_, PyAny>) -> bool {
        true
    }
}

/// Before code watchers, an "extra" slot's destructor gives the same notice.
#[cfg(not(Py_3_12))]
mod watching {
    use std::ffi::c_void;
    use std::sync::atomic::AtomicIsize;
    use std::sync::atomic::Ordering::Relaxed;

    use pyo3::exceptions::PyRuntimeError;
    use pyo3::ffi;
    use pyo3::prelude::*;

    static SLOT: AtomicIsize = AtomicIsize::new(-1);

    unsafe extern "C" fn on_freed(code: *mut c_void) {
        super::report(code.cast());
    }

    pub fn start(_attached: Python<'_>) -> PyResult<()> {
        if SLOT.load(Relaxed) < 0 {
            // SAFETY: the thread is attached, and the callback lives as long as the process.
            SLOT.store(unsafe { ffi::PyUnstable_Eval_RequestCodeExtraIndex(on_freed) }, Relaxed);
        }
        match SLOT.load(Relaxed) {
            ..0 => Err(PyRuntimeError::new_err("other tools use all the slots in code objects")),
            _ => Ok(()),
        }
    }

    /// Call before the code is entered in the cache: replacing the slot's value "frees" the old one.
    pub fn watch(code: &Bound<'_, PyAny>) -> bool {
        // SAFETY: `code` is a live code object. The slot holds only its address.
        let status = unsafe {
            ffi::PyUnstable_Code_SetExtra(code.as_ptr(), SLOT.load(Relaxed), code.as_ptr().cast())
        };
        if status != 0 {
            drop(PyErr::take(code.py()));
        }
        status == 0
    }
}
