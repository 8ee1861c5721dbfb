//! One value of ours in each thread state's dictionary, whose release tells us of the thread's end.

use std::any::Any;
use std::ffi::CStr;
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;

use super::fork;
use super::objects::{item, or_none};
use super::panics::contain;
use super::state::State;
use super::strings::strings;

const CAPSULE: &CStr = c"yappi_rs.thread";

struct Kept {
    value: Arc<dyn Any + Send + Sync>,
    on_cleared: Box<dyn FnOnce(State<'_>) + Send>,
    generation: u32,
}

fn dictionary<'py>(state: State<'py>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the dictionary is borrowed from the live state.
    unsafe { Bound::from_borrowed_ptr_or_opt(state.py, ffi::PyThreadState_GetDict()) }
}

/// What [`keep`] was given on this thread, in this process.
pub fn kept<T: Any + Send + Sync>(state: State<'_>) -> Option<Arc<T>> {
    let capsule = item(&dictionary(state)?, &strings().state_key)?;
    // SAFETY: a capsule with our name holds a `Kept`, which lives as long as it does.
    let kept = unsafe {
        ffi::PyCapsule_GetPointer(capsule.as_ptr(), CAPSULE.as_ptr()).cast::<Kept>().as_ref()
    }?;
    (kept.generation == fork::generation()).then(|| kept.value.clone().downcast().ok())?
}

/// `on_cleared` usually runs on the thread itself, but on another at finalization.
pub fn keep<T: Any + Send + Sync>(
    state: State<'_>,
    value: &Arc<T>,
    on_cleared: fn(State<'_>, &Arc<T>),
) -> Option<()> {
    let (dictionary, ours) = (dictionary(state)?, value.clone());
    let on_cleared = Box::new(move |state: State<'_>| on_cleared(state, &ours));
    let kept = Box::new(Kept { value: value.clone(), on_cleared, generation: fork::generation() });
    // SAFETY: the name is static, the destructor takes the box back, and the result is a new
    // reference or null.
    let capsule = or_none(state.py, unsafe {
        let capsule = ffi::PyCapsule_New(Box::into_raw(kept).cast(), CAPSULE.as_ptr(), Some(free));
        Bound::from_owned_ptr_or_err(state.py, capsule)
    })?;
    or_none(state.py, dictionary.set_item(&strings().state_key, capsule))
}

unsafe extern "C" fn free(capsule: *mut ffi::PyObject) {
    // SAFETY: this is our capsule's destructor, so the thread is attached and the box is ours.
    let (state, kept) = unsafe {
        let kept = ffi::PyCapsule_GetPointer(capsule, CAPSULE.as_ptr());
        (State::current(), Box::from_raw(kept.cast::<Kept>()))
    };
    if kept.generation == fork::generation() {
        contain(|| (kept.on_cleared)(state));
    } else {
        // Inherited through a fork: its locks may be held, so it must not be touched or freed.
        std::mem::forget(kept);
    }
}
