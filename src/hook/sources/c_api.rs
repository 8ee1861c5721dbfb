//! Regions, for extensions written in C.

use std::ffi::{CStr, c_char, c_uint};

use pyo3::ffi;
use pyo3::prelude::*;

use super::probes::{enter_region, exit_region};
use crate::hook::cpython::{State, contain};
use crate::hook::state::may_be_running;

/// Mirrors `yappi_rs/include/yappi_rs.h`. Later versions only append.
#[repr(C)]
struct CApi {
    version: c_uint,
    region_begin: unsafe extern "C" fn(*const c_char),
    region_end: unsafe extern "C" fn(*const c_char),
}

static C_API: CApi = CApi { version: 1, region_begin: from_c::<true>, region_end: from_c::<false> };

/// # Safety
/// As the header says: the thread is attached, and `name` is null or a C string.
#[allow(deprecated)] // What replaces `PyErr_Fetch` needs 3.12.
unsafe extern "C" fn from_c<const BEGIN: bool>(name: *const c_char) {
    if name.is_null() || !may_be_running() {
        return;
    }
    // SAFETY: the caller's promise. An extension may be on its way out with an exception, which is
    // set aside meanwhile.
    unsafe {
        let (state, name) = (State::current(), CStr::from_ptr(name).to_bytes());
        let [mut kind, mut value, mut traceback] = [std::ptr::null_mut(); 3];
        ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
        if state.is_in_main_interpreter() {
            let report = if BEGIN { enter_region } else { exit_region };
            contain(|| report(state.py, name));
        }
        ffi::PyErr_Restore(kind, value, traceback);
    }
}

pub fn c_api(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the table and the name are static and only read; the result is a new reference or null.
    unsafe {
        let table = (&raw const C_API).cast_mut().cast();
        let capsule = ffi::PyCapsule_New(table, c"yappi_rs._core._C_API".as_ptr(), None);
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}
