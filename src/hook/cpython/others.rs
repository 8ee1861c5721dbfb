//! The other threads' stacks, read by an attached thread.

use std::sync::Arc;

#[cfg(Py_GIL_DISABLED)]
use pyo3::ffi;
use pyo3::prelude::*;
use yrs_model::StackTrace;
use yrs_recorder::Activation;

use super::door::ProgramObject;
use super::stack_traces::{FrozenStack, StackTraceCache};
use super::state::{Ids, Position, State, all_states};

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
