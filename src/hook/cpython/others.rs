//! The other threads' stacks, read by one that is attached.

use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;

use super::door::ProgramObject;
use super::spots::{Spots, StillStack};
use super::state::{Ids, Position, State, all_states};
use crate::profile::Spot;
use crate::recorder::Activation;

#[cfg(Py_GIL_DISABLED)]
unsafe extern "C" {
    fn _PyEval_StopTheWorld(interpreter: *mut ffi::PyInterpreterState);
    fn _PyEval_StartTheWorld(interpreter: *mut ffi::PyInterpreterState);
}

/// No other thread runs Python code while this exists, as long as the calling thread runs none.
pub struct Standstill<'py>(Python<'py>);

pub struct OtherFrame {
    pub activation: Activation,
    pub code: ProgramObject<PyAny>,
    pub function: ProgramObject<PyAny>,
}

pub struct Other {
    pub ids: Ids,
    pub position: Position,
    /// Its innermost frames then have no events.
    pub is_in_callback: bool,
    /// Outermost first.
    pub frames: Vec<OtherFrame>,
    pub spot: Option<Arc<Spot>>,
}

impl<'py> Standstill<'py> {
    pub fn new(py: Python<'py>) -> Self {
        #[cfg(Py_GIL_DISABLED)]
        // SAFETY: the thread is attached, and dropping the result starts the world again.
        unsafe {
            _PyEval_StopTheWorld(ffi::PyInterpreterState_Main());
        }
        Self(py)
    }

    /// Those that are in Python code, oldest first.
    pub fn others(&self) -> Vec<Other> {
        let (py, mut spots) = (self.0, Spots::default());
        let describe = |state: State<'_>| {
            let frames = state.frames().filter(|it| it.is_a_functions()).filter_map(|it| {
                let (code, function) =
                    (it.code_object()?.unbind().into(), it.function()?.unbind().into());
                Some(OtherFrame { activation: it.activation(), code, function })
            });
            let mut frames: Vec<_> = frames.collect();
            frames.reverse();
            (!frames.is_empty() && !state.is_being_cleared()).then(|| Other {
                ids: state.ids(),
                position: state.position(),
                is_in_callback: state.is_in_callback(),
                frames,
                // SAFETY: its thread stands still, so nothing changes or frees the state meanwhile.
                spot: spots.find(&unsafe { StillStack::at(state.address()) }),
            })
        };
        // SAFETY: no Python code runs here, and only fields of each state and its frames are read.
        let states = unsafe { all_states(py) }.into_iter().rev().map(|raw| State { raw, py });
        states.filter(|it| it.id() != State::of(py).id()).filter_map(describe).collect()
    }
}

impl Drop for Standstill<'_> {
    fn drop(&mut self) {
        #[cfg(Py_GIL_DISABLED)]
        // SAFETY: it pairs with the call that stopped the world, on the same thread.
        unsafe {
            _PyEval_StartTheWorld(ffi::PyInterpreterState_Main());
        }
    }
}

/// Whether the calling thread is. Where Python cannot tell, it says that it is.
pub fn is_attached() -> bool {
    // SAFETY: any thread may ask, at any time.
    unsafe { ffi::PyGILState_Check() != 0 }
}

/// Runs `work` attached, on a thread of ours. Python has no way to make the check and the new state one
/// step, so a caller that can should hold finalization off meanwhile.
pub fn attach(work: impl FnOnce(Python<'_>)) {
    // SAFETY: it only reads a flag.
    if super::door::is_finalizing() || unsafe { ffi::Py_IsInitialized() } == 0 {
        return;
    }
    // SAFETY: the two calls pair, and Python is running.
    unsafe {
        let before = super::door::pass0(ffi::PyGILState_Ensure);
        super::panics::contain(|| Python::attach(work));
        super::door::pass1(ffi::PyGILState_Release, before);
    }
}
