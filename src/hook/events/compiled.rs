//! Compiled code that reports its calls, as Cython's does with `profile=True`. It has a code object but no
//! frame, so its calls are identified by their caller's frame. Each step of a generator is a call, as in
//! cProfile.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use super::learning;
use crate::hook::attribution::refresh;
use crate::hook::cpython::State;
use crate::hook::tables::Traits;

static HAS_BEEN_SEEN: AtomicBool = AtomicBool::new(false);

#[inline(never)]
pub fn entry(state: State<'_>, code: &Bound<'_, PyAny>) -> Option<()> {
    let (active, address) = (refresh(state, true)?, code.as_ptr() as usize);
    let info = learning::of_code(state, &active, code, None)?;
    if info.traits().has(Traits::HIDDEN) {
        return None;
    }
    HAS_BEEN_SEEN.store(true, Relaxed);
    active.record(state, |it| it.enter(info.function().into(), state.activation(address)))
}

#[cfg(Py_3_13)]
#[inline(always)]
pub fn has_been_seen() -> bool {
    HAS_BEEN_SEEN.load(Relaxed)
}

/// The compiled call that the running frame has made, if one is open.
#[cfg(Py_3_13)]
#[inline]
pub fn open_call(state: State<'_>, caller: usize) -> Option<yrs_recorder::Activation> {
    crate::hook::attribution::threads::if_recent(state, |live| {
        let recording = live.listening()?;
        let call = recording.recorder().innermost()?;
        let is_callee = call.frame == state.frame_address() && call.code != caller;
        recording.code(call.code).filter(|_| is_callee).map(|_| call)
    })
}
