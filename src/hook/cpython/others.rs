//! The other threads' stacks, read by an attached thread.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use pyo3::ffi;
use pyo3::prelude::*;
use yrs_model::StackTrace;
use yrs_recorder::Activation;

use super::door::{self, ProgramObject};
use super::layout::RawState;
use super::stack_traces::{FrozenStack, StackTraceCache};
use super::state::{Ids, Position, State, all_states, attached_state};

#[cfg(Py_GIL_DISABLED)]
unsafe extern "C" {
    fn _PyEval_StopTheWorld(interpreter: *mut ffi::PyInterpreterState);
    fn _PyEval_StartTheWorld(interpreter: *mut ffi::PyInterpreterState);
}

/// No other thread runs Python code while this exists, as long as the calling thread runs none.
pub struct StoppedWorld<'py>(Python<'py>);

pub struct OtherFrame {
    pub activation: Activation,
    pub code: ProgramObject<PyAny>,
    pub function: ProgramObject<PyAny>,
}

pub struct OtherThread {
    pub ids: Ids,
    pub position: Position,
    /// The thread is in a trace or profile callback, so its innermost frames have no events.
    pub is_in_callback: bool,
    /// Outermost first.
    pub frames: Vec<OtherFrame>,
    pub stack_trace: Option<Arc<StackTrace>>,
}

impl<'py> StoppedWorld<'py> {
    pub fn new(py: Python<'py>) -> Self {
        #[cfg(Py_GIL_DISABLED)]
        // SAFETY: the thread is attached, and dropping the result starts the world again.
        unsafe {
            _PyEval_StopTheWorld(ffi::PyInterpreterState_Main());
        }
        Self(py)
    }

    /// The other threads that are in Python code, oldest first.
    pub fn others(&self) -> Vec<OtherThread> {
        let (py, mut stack_traces) = (self.0, StackTraceCache::default());
        let describe = |state: State<'_>| {
            let frames = state.frames().filter(|it| it.has_function()).filter_map(|it| {
                let code = it.code_object()?.unbind().into();
                let function = it.function()?.unbind().into();
                Some(OtherFrame { activation: it.activation(), code, function })
            });
            let mut frames: Vec<_> = frames.collect();
            frames.reverse();
            (!frames.is_empty() && !state.is_being_cleared()).then(|| OtherThread {
                ids: state.ids(),
                position: state.position(),
                is_in_callback: state.is_in_callback(),
                frames,
                // SAFETY: its thread stands still, so nothing changes or frees the state meanwhile.
                stack_trace: stack_traces.find(&unsafe { FrozenStack::at(state.address()) }),
            })
        };
        // SAFETY: no Python code runs here, and only fields of each state and its frames are read.
        let states = unsafe { all_states(py) }.into_iter().rev().map(|raw| State { raw, py });
        states.filter(|it| it.id() != State::of(py).id()).filter_map(describe).collect()
    }
}

impl Drop for StoppedWorld<'_> {
    fn drop(&mut self) {
        #[cfg(Py_GIL_DISABLED)]
        // SAFETY: it pairs with the call that stopped the world, on the same thread.
        unsafe {
            _PyEval_StartTheWorld(ffi::PyInterpreterState_Main());
        }
    }
}

/// The address of the state that a thread of ours has made, in [`attach`].
static OUR_STATE: AtomicUsize = AtomicUsize::new(0);

/// For a fork handler, which may be called attached or not: runs `work` detached.
///
/// It does nothing if another of the program's threads could take the GIL, and then need a lock that
/// the fork holds. The child of such a program cannot count on its GIL in any case.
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
