//! Probes: events that the program reports itself, from Python or through the C API.

use std::ffi::{CStr, c_char, c_uint};

use pyo3::ffi;
use pyo3::prelude::*;

use super::code::{self, Traits};
use super::code_cache::CodeInfo;
use super::engine::may_be_running;
use super::interpreter::State;
use super::objects::{attribute, names};
use super::refresh::{if_steady, refresh};
use super::thread::Recording;
use super::{contain, events};
use crate::profile::Function;
use crate::recorder::{Activation, Entry, Unreported};
use crate::text::Text;

#[inline]
fn listening(py: Python<'_>) -> Option<State<'_>> {
    may_be_running().then(|| State::of(py)).filter(|state| !state.is_in_callback())
}

/// Without a hook nobody reports that a coroutine with an open region has suspended or resumed,
/// so each probe compares such regions with the frames that are really running.
#[inline]
fn realign(state: State<'_>, recording: &mut Recording) {
    if recording.recorder.has_floating_regions() {
        let resumable = state.frames().filter(|frame| frame.is_resumable());
        let running: Vec<usize> = resumable.map(|frame| frame.activation().frame).collect();
        recording
            .recorder
            .hold_floating_regions(|owner| !running.contains(&owner), recording.clock.last());
        let now = recording.clock.now();
        running.into_iter().rev().for_each(|owner| recording.recorder.resume_regions(owner, now));
    }
}

pub fn enter_region(py: Python<'_>, name: &[u8]) {
    let Some(state) = listening(py) else { return };
    let unreported = state.frame().filter(|frame| frame.is_resumable()).and_then(|frame| {
        let known =
            if_steady(state, |recording| recording.session.codes.get(frame.code() as usize));
        let traits =
            known.or_else(|| code::of_frame(state, &refresh(state, false)?, frame))?.traits();
        traits.has(Traits::HIDDEN).then_some(Unreported { awaits: traits.has(Traits::AWAITS) })
    });
    events::record(state, true, |recording| {
        let region = recording.regions.get(name).copied().unwrap_or_else(|| {
            let region =
                recording.session.ledger.functions.intern(Function::probe(Text::new(name)));
            *recording.regions.entry(name.into()).or_insert(region)
        });
        realign(state, recording);
        let now = recording.clock.now();
        recording.recorder.enter_region(region, state.frame_address(), unreported, now);
    });
}

pub fn exit_region(py: Python<'_>, name: &[u8]) {
    let Some(state) = listening(py) else { return };
    events::record(state, false, |recording| {
        if let Some(&region) = recording.regions.get(name) {
            realign(state, recording);
            let now = recording.clock.now();
            recording.recorder.exit_region(region, now);
        }
    });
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
        Some(Self {
            code: attribute(function, &names().code)?.unbind(),
            function: function.clone().unbind(),
        })
    }

    pub fn references(&self) -> [&Py<PyAny>; 2] {
        [&self.function, &self.code]
    }

    /// Its code is unlike any hook's, so that no hook's event can end the call.
    fn activation(&self, state: State<'_>, call: Option<usize>) -> Activation {
        Activation {
            code: self.code.as_ptr() as usize + 1,
            frame: call.unwrap_or(state.frame_address()),
        }
    }

    /// `call` tells a generator's or coroutine's calls apart; a plain call goes by the wrapper's frame.
    pub fn enter(&self, py: Python<'_>, call: Option<usize>, how: Entry) -> Option<()> {
        let state = listening(py)?;
        let (address, at) = (self.code.as_ptr() as usize, self.activation(state, call));
        // Code that is not hidden gets real events, and must not be counted twice.
        let is_ours_to_report =
            |info: &CodeInfo| info.traits().has(Traits::HIDDEN) && info.function() != 0;
        let plain = |recording: &mut Recording| {
            let info = recording.codes.get(address).filter(is_ours_to_report)?;
            realign(state, recording);
            recording.recorder.enter(info.function().into(), at, || recording.clock.now());
            Some(())
        };
        if call.is_none() && if_steady(state, plain).is_some() {
            return Some(());
        }
        let active = refresh(state, true)?;
        let learn =
            || code::learn(state, &active, self.code.bind(py), self.function.bind(py), None);
        let info = active.session.codes.get(address).or_else(learn).filter(is_ours_to_report)?;
        active.record(state, |recording| realign(state, recording));
        let traits = if call.is_some() { info.traits() } else { Traits(0) };
        events::begin_anywhere(state, &active, info.function().into(), traits, at, how)
            .then_some(())
    }

    /// Ends the call, or with `awaiting` only a step of it.
    pub fn exit(&self, py: Python<'_>, call: Option<usize>, awaiting: Option<bool>) {
        let Some(state) = listening(py) else { return };
        let at = self.activation(state, call);
        events::record(state, false, |recording| {
            let now = recording.clock.now();
            match awaiting {
                Some(awaiting) => recording.recorder.suspend(at, awaiting, now),
                None if recording.recorder.exit_innermost(at, now) => {}
                None => recording.recorder.exit(at, now),
            }
        });
    }
}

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
            contain(
                || if BEGIN { enter_region(state.py, name) } else { exit_region(state.py, name) },
            );
        }
        ffi::PyErr_Restore(kind, value, traceback);
    }
}

pub fn c_api(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the table and the name are static and only read; the result is a new reference or null.
    unsafe {
        let table = (&raw const C_API).cast_mut().cast();
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(table, c"yappi_rs._core._C_API".as_ptr(), None),
        )
    }
}
