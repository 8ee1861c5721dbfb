//! Which code is profiled line by line.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::objects::{or_none, support, text};
use super::refresh::Active;
use crate::profile::{Function, FunctionId};
use crate::text::Text;

/// For the command line, where the code has not been imported yet.
pub struct NamedTarget {
    pub module: Text,
    /// A function or a class; empty for the whole module.
    pub qualname: Text,
    pub was_used: AtomicBool,
}

impl NamedTarget {
    fn includes(&self, function: &Function) -> bool {
        let rest = function.qualname.as_bytes().strip_prefix(self.qualname.as_bytes());
        self.module == function.module
            && (self.qualname.is_empty() || matches!(rest, Some([] | [b'.', ..])))
    }
}

#[derive(Default)]
pub struct LineTargets {
    /// By address.
    pub codes: FxHashMap<usize, Py<PyAny>>,
    pub named: Vec<NamedTarget>,
}

impl LineTargets {
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty() && self.named.is_empty()
    }

    pub fn includes(&self, code: &Bound<'_, PyAny>, function: &Function) -> bool {
        let named = self.named.iter().filter(|target| target.includes(function));
        named.inspect(|target| target.was_used.store(true, Relaxed)).count() > 0
            || self.codes.contains_key(&(code.as_ptr() as usize))
    }
}

/// Chosen code is about to run for the first time: stores its source, and asks for its lines.
pub fn begin_watching(
    active: &Active,
    id: FunctionId,
    code: &Bound<'_, PyAny>,
    globals: &Bound<'_, PyAny>,
) {
    let py = code.py();
    let lines = support(py).call_method1("source_lines", (code, globals));
    let lines = lines.and_then(|lines| lines.extract::<Vec<(u32, Bound<'_, PyAny>)>>());
    let lines = or_none(py, lines).into_iter().flatten();
    let lines = lines.filter_map(|(number, line)| Some((number, text(&line)?)));
    active.session.ledger.sources.insert(id, lines.collect());
    #[cfg(Py_3_12)]
    or_none(py, super::monitoring::watch_lines(code, &active.options));
}

/// 3.11 has no events for chosen code only, so a trace function is set just while such code is
/// the innermost frame.
#[cfg(not(Py_3_12))]
pub mod tracing {
    use std::ffi::c_int;

    use pyo3::ffi::{self, PyFrameObject, PyObject};

    use super::*;
    use crate::hook::code::Traits;
    use crate::hook::engine::engine;
    use crate::hook::interpreter::{Frame, State};
    use crate::hook::store::Store;
    use crate::hook::{contain, events, thread};

    pub static WANTED: AtomicBool = AtomicBool::new(false);
    pub static WAS_BLOCKED: AtomicBool = AtomicBool::new(false);

    /// `frame` is the one that runs next.
    pub fn follow(state: State<'_>, frame: Option<Frame<'_>>) {
        let look_up = |session: &Store| frame.and_then(|it| session.codes.get(it.code() as usize));
        let nearby =
            thread::if_recent(state, |live| Some(look_up(&live.recording.as_ref()?.session)));
        let info = nearby.unwrap_or_else(|| look_up(&*engine().session()?));
        let wanted = info.is_some_and(|info| info.traits().has(Traits::BY_LINE));
        match state.trace_function() {
            Some(theirs) if !std::ptr::fn_addr_eq(theirs, trace as ffi::Py_tracefunc) => {
                WAS_BLOCKED.fetch_or(wanted, Relaxed);
            }
            _ => state.set_trace_function(wanted.then_some(trace)),
        }
    }

    unsafe extern "C" fn trace(
        _: *mut PyObject,
        frame: *mut PyFrameObject,
        what: c_int,
        _: *mut PyObject,
    ) -> c_int {
        // SAFETY: the interpreter calls this attached, with a live frame.
        let (state, line) = unsafe { (State::current(), || ffi::PyFrame_GetLineNumber(frame)) };
        if !WANTED.load(Relaxed) {
            state.set_trace_function(None);
        } else if what == ffi::PyTrace_LINE {
            contain(|| events::line(state, line() as u32));
        }
        0
    }
}
