//! Probes: events that the program reports itself.

use pyo3::prelude::*;
use yrs_recorder::{Activation, AwaitKind, Entry, Unreported};

use crate::hook::attribution::{if_steady, refresh};
use crate::hook::cpython::objects::attribute;
use crate::hook::cpython::{State, strings};
use crate::hook::events::{calls, learning};
use crate::hook::state::{Recording, may_be_running};
use crate::hook::tables::{CodeInfo, Traits};

#[inline]
fn listening(py: Python<'_>) -> Option<State<'_>> {
    may_be_running().then(|| State::of(py)).filter(|state| !state.is_in_callback())
}

/// Without a hook nobody reports that a coroutine with an open region has suspended or resumed,
/// so each probe compares such regions with the frames that are really running.
#[inline]
fn sync_regions(state: State<'_>, recording: &mut Recording) {
    if recording.recorder().has_floating_regions() {
        let resumable = state.frames().filter(|frame| frame.is_resumable());
        let running: Vec<usize> = resumable.map(|frame| frame.activation().frame).collect();
        let (recorder, then) = recording.last();
        recorder.hold_floating_regions(|owner| !running.contains(&owner), then);
        let (recorder, now) = recording.now();
        for owner in running.into_iter().rev() {
            recorder.resume_regions(owner, now);
        }
    }
}

pub fn enter_region(py: Python<'_>, name: &[u8]) {
    let Some(state) = listening(py) else { return };
    let unreported = state.frame().filter(|frame| frame.is_resumable()).and_then(|frame| {
        let known = if_steady(state, |recording| recording.code(frame.code()));
        let traits =
            known.or_else(|| learning::of_frame(state, &refresh(state, false)?, frame))?.traits();
        traits.has(Traits::HIDDEN).then_some(Unreported { awaits: traits.has(Traits::AWAITS) })
    });
    calls::record(state, true, |recording| {
        let region = recording.region(name);
        sync_regions(state, recording);
        let (recorder, now) = recording.now();
        recorder.enter_region(region, state.frame_address(), unreported, now);
    });
}

pub fn exit_region(py: Python<'_>, name: &[u8]) {
    let Some(state) = listening(py) else { return };
    calls::record(state, false, |recording| {
        if let Some(region) = recording.known_region(name) {
            sync_regions(state, recording);
            let (recorder, now) = recording.now();
            recorder.exit_region(region, now);
        }
    });
}

/// Whether a decorated function's wrapper reported this call. Real code has an even address.
pub fn is_probed(activation: Activation) -> bool {
    activation.code % 2 == 1
}

/// A decorated function, whose wrapper reports its calls while no hook does.
pub struct Probed {
    function: Py<PyAny>,
    code: Py<PyAny>,
}

impl Probed {
    /// `None` unless `function` is written in Python.
    pub fn new(function: &Bound<'_, PyAny>) -> Option<Self> {
        function.cast::<pyo3::types::PyFunction>().ok()?;
        let code = attribute(function, &strings().code)?.unbind();
        Some(Self { code, function: function.clone().unbind() })
    }

    pub fn references(&self) -> [&Py<PyAny>; 2] {
        [&self.function, &self.code]
    }

    /// The code address is odd, unlike that in any hook's event, so that no hook's event can end the call.
    fn activation(&self, state: State<'_>, call: Option<usize>) -> Activation {
        let frame = call.unwrap_or(state.frame_address());
        Activation { code: self.code.as_ptr() as usize + 1, frame }
    }

    /// `call` tells a generator's or coroutine's calls apart; a plain call goes by the wrapper's frame.
    pub fn enter(&self, py: Python<'_>, call: Option<usize>, how: Entry) -> Option<()> {
        let state = listening(py)?;
        let (address, at) = (self.code.as_ptr() as usize, self.activation(state, call));
        // Code that is not hidden gets real events, and must not be counted twice.
        let is_ours_to_report = |info: &CodeInfo| info.is_hidden_user_code();
        let plain = |recording: &mut Recording| {
            let info = recording.code(address).filter(is_ours_to_report)?;
            sync_regions(state, recording);
            // The exit is applied at once, so buffering the entry would gain nothing.
            let (recorder, now) = recording.now();
            recorder.enter(info.function().into(), at, now);
            Some(())
        };
        if call.is_none() && if_steady(state, plain).is_some() {
            return Some(());
        }
        let active = refresh(state, true)?;
        let info =
            learning::of_code(state, &active, self.code.bind(py), Some(self.function.bind(py)));
        let info = info.filter(is_ours_to_report)?;
        active.record(state, |recording| sync_regions(state, recording));
        let traits = if call.is_some() { info.traits() } else { Traits(0) };
        calls::begin_anywhere(state, &active, info.function().into(), traits, at, how).then_some(())
    }

    /// Ends the call, or with `awaiting` only a step of it.
    pub fn exit(&self, py: Python<'_>, call: Option<usize>, awaiting: Option<bool>) {
        let Some(state) = listening(py) else { return };
        let at = self.activation(state, call);
        calls::record(state, false, |recording| {
            let (recorder, now) = recording.now();
            match awaiting {
                Some(awaiting) => recorder.suspend(at, awaiting.then_some(AwaitKind::Other), now),
                None => recorder.exit(at, now),
            }
        });
    }
}
