//! The thread state with which a thread of ours enters Python.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use pyo3::ffi;
use pyo3::prelude::*;

use super::door;
#[cfg(can_listen)]
use super::layout::RawState;
#[cfg(can_listen)]
use super::state::{all_states, attached_state};

/// The address of the state that a thread of ours has made, in [`attach`].
static OUR_STATE: AtomicUsize = AtomicUsize::new(0);

/// For a fork handler, which may be called attached or not: runs `work` detached.
///
/// It does nothing if another of the program's threads could take the GIL, and then need a lock that
/// the fork holds. The child of such a program cannot count on its GIL in any case.
#[cfg(can_listen)]
pub fn detached_in_fork(work: impl FnOnce()) {
    // SAFETY: any thread may ask for both states. On 3.11 the second is that of whoever has the GIL, so
    // the caller is attached if they are the same. With the GIL it may list the states. The last two
    // calls pair.
    unsafe {
        let own = ffi::PyGILState_GetThisThreadState();
        if own.is_null() || own.addr() != attached_state() {
            return work();
        }
        let ours = |it: &*mut RawState| [own.addr(), OUR_STATE.load(SeqCst)].contains(&it.addr());
        if cfg!(not(Py_GIL_DISABLED)) && !all_states(Python::assume_attached()).iter().all(ours) {
            return;
        }
        let state = ffi::PyEval_SaveThread();
        work();
        door::pass1(ffi::PyEval_RestoreThread, state);
    }
}

/// Runs `work` attached, on a thread of ours, unless Python is ending.
///
/// Python has no way to make that check and the new thread state one step. So the caller must hold
/// finalization off until `on_checked` is called, with whether Python is running.
pub fn attach(on_checked: impl FnOnce(bool), work: impl FnOnce(Python<'_>)) {
    // SAFETY: it only reads a flag.
    if door::is_finalizing() || unsafe { ffi::Py_IsInitialized() } == 0 {
        return on_checked(false);
    }
    // SAFETY: Python is running. Once the state exists, this is a thread like any daemon thread, which
    // Python stops at the GIL if it has begun to finalize. The state is used on this thread alone.
    unsafe {
        let state = ffi::PyThreadState_New(ffi::PyInterpreterState_Main());
        OUR_STATE.store(state.addr(), SeqCst);
        on_checked(!state.is_null());
        if !state.is_null() {
            door::pass1(ffi::PyEval_RestoreThread, state);
            super::panics::contain(|| Python::attach(work));
            door::pass1(ffi::PyThreadState_Clear, state);
            ffi::PyThreadState_DeleteCurrent();
        }
    }
}
