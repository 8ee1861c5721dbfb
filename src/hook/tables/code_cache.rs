//! From a code object's address to what we know of it.
//!
//! Code objects are not kept alive. The interpreter tells us when one is freed, before its address
//! can be used again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use dashmap::DashMap;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use super::code::Traits;
use super::engine::engine;
use crate::profile::FunctionId;
use crate::recorder::table_bytes;

const SLOTS: usize = 1 << 16;
/// A code object is larger than this, so no two live ones start in the same stretch.
const STRETCH: usize = 128;

/// A function id in 24 bits, and traits in 8. Never zero.
#[derive(Clone, Copy)]
pub struct CodeInfo(u32);

impl CodeInfo {
    pub fn new(function: FunctionId, traits: Traits) -> Self {
        match function < 1 << 24 {
            true => Self(function << 8 | u32::from(traits.0)),
            false => Self(Traits::HIDDEN.0.into()),
        }
    }

    #[inline(always)]
    pub fn function(self) -> FunctionId {
        self.0 >> 8
    }

    #[inline(always)]
    pub fn traits(self) -> Traits {
        Traits(self.0 as u8)
    }
}

/// A direct-mapped cache, read without a lock. Each slot has the rest of the address, then the info.
#[repr(transparent)]
pub struct Slots([AtomicU64; SLOTS]);

impl Slots {
    fn new() -> Arc<Self> {
        // SAFETY: zeroed memory is a valid array of atomics. Asking for it zeroed leaves the pages
        // untouched until they are used.
        unsafe { Arc::new_zeroed().assume_init() }
    }

    /// The slot, and the check value: never zero, so that an empty slot matches nothing.
    #[inline(always)]
    fn slot(&self, address: usize) -> (&AtomicU64, u64) {
        let stretch = address / STRETCH;
        (&self.0[stretch % SLOTS], (stretch / SLOTS) as u64 + 1)
    }

    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<CodeInfo> {
        let (slot, check) = self.slot(address);
        let entry = slot.load(Ordering::Acquire);
        (entry >> 32 == check).then_some(CodeInfo(entry as u32))
    }
}

pub struct CodeCache {
    pub slots: Arc<Slots>,
    all: DashMap<usize, CodeInfo, FxBuildHasher>,
    learnt: AtomicUsize,
}

impl CodeCache {
    pub fn new() -> Self {
        Self { slots: Slots::new(), all: DashMap::default(), learnt: 0.into() }
    }

    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<CodeInfo> {
        self.slots.get(address).or_else(|| self.refill(address))
    }

    #[inline(never)]
    fn refill(&self, address: usize) -> Option<CodeInfo> {
        let (info, (slot, check)) = (*self.all.get(&address)?, self.slots.slot(address));
        if check <= u32::MAX.into() {
            slot.store(check << 32 | u64::from(info.0), Ordering::Release);
        }
        Some(info)
    }

    pub fn learn(&self, code: &Bound<'_, PyAny>, info: CodeInfo) {
        if watch(code) {
            self.all.insert(code.as_ptr() as usize, info);
            self.learnt.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn forget(&self, address: usize) {
        if self.all.remove(&address).is_some() {
            self.slots.slot(address).0.store(0, Ordering::Release);
        }
    }

    pub fn forget_all(&self) {
        let addresses: Vec<usize> = self.all.iter().map(|entry| *entry.key()).collect();
        addresses.into_iter().for_each(|address| self.forget(address));
    }

    pub fn heap_bytes(&self) -> usize {
        // Only pages that have been written take memory, and neighbours tend to share one.
        const BYTES_TOUCHED_PER_CODE: usize = 1024;
        let touched = self.learnt.load(Ordering::Relaxed).saturating_mul(BYTES_TOUCHED_PER_CODE);
        touched.min(size_of_val(&*self.slots))
            + table_bytes::<(usize, CodeInfo)>(self.all.capacity())
    }
}

fn on_code_freed(code: *mut PyObject) {
    super::contain(|| {
        if let Some(session) = &engine().current.lock().session {
            session.codes.forget(code as usize);
        }
    });
}

pub use watching::start_watching;
use watching::watch;

#[cfg(Py_3_12)]
mod watching {
    use std::ffi::c_int;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use pyo3::ffi::PyObject;
    use pyo3::prelude::*;

    const DESTROYED: c_int = 1;

    unsafe extern "C" {
        fn PyCode_AddWatcher(callback: extern "C" fn(c_int, *mut PyObject) -> c_int) -> c_int;
    }

    extern "C" fn on_event(event: c_int, code: *mut PyObject) -> c_int {
        if event == DESTROYED {
            super::on_code_freed(code);
        }
        0
    }

    /// Call with the control lock held.
    pub fn start_watching(py: Python<'_>) -> PyResult<()> {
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
    use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

    use pyo3::exceptions::PyRuntimeError;
    use pyo3::ffi;
    use pyo3::prelude::*;

    static SLOT: AtomicIsize = AtomicIsize::new(-1);

    unsafe extern "C" fn on_freed(code: *mut c_void) {
        super::on_code_freed(code.cast());
    }

    pub fn start_watching(_attached: Python<'_>) -> PyResult<()> {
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
        status == 0 || PyErr::take(code.py()).is_some_and(|_| false)
    }
}
