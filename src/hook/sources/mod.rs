//! Where events come from: the interpreter's two hooks, and the program's own probes.
//!
//! The functions here switch on the sources that the options need. Call them with the control lock held.

pub mod blocking;
pub mod c_api;
pub mod causes;
mod collector;
#[cfg(Py_3_12)]
mod entry_points;
#[cfg(Py_3_12)]
mod monitoring;
pub mod probes;
mod setprofile;
#[cfg(Py_3_12)]
mod vectorcall;

use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use super::cpython::{State, support};
use super::tables::{HookKind, Options};
pub use setprofile::take_blocked_lines;

#[cfg(Py_3_12)]
use super::cpython::tool;
use super::events::{methods, operations, requests};

pub fn initialize(py: Python<'_>) -> PyResult<()> {
    setprofile::initialize(py);
    causes::initialize(py)?;
    #[cfg(Py_3_12)]
    monitoring::initialize(py).and_then(|()| entry_points::initialize(py))?;
    Ok(())
}

/// Sources that are on already stay on without a gap. The kind of hook must then be the same.
pub fn install(state: State<'_>, options: &Options) -> PyResult<()> {
    #[cfg_attr(not(Py_3_12), allow(unused_variables))]
    let watches_exits = requests::follow_options(options.finds_requests, !options.probes_only);
    #[cfg(Py_3_12)]
    monitoring::install(state.py, options, watches_exits)?;
    causes::switch(state.py, Some(options));
    methods::switch(state.py, options.sees_every_call());
    operations::ARE_WANTED.store(options.records_operations(), Relaxed);
    match options.sees_every_call() && options.hook == HookKind::SetProfile {
        true => setprofile::install(state, options),
        false => setprofile::remove(state),
    }
    support::set_probing(state.py, options.probes_only)
}

/// Whether requests are to be found even while the other sources are off.
#[cfg_attr(not(Py_3_12), allow(unused_variables))]
pub fn follow_entry_points(py: Python<'_>, is_wanted: bool) -> PyResult<()> {
    #[cfg(Py_3_12)]
    entry_points::switch(py, is_wanted)?;
    Ok(())
}

/// Switches every other source off. Says whether another tool had interfered.
pub fn remove(state: State<'_>) -> PyResult<bool> {
    let displaced = setprofile::is_displaced(state, true);
    setprofile::remove(state);
    causes::switch(state.py, None);
    methods::switch(state.py, false);
    requests::follow_options(false, false);
    support::set_probing(state.py, false)?;
    #[cfg(Py_3_12)]
    let displaced = monitoring::remove(state.py)? || displaced;
    Ok(displaced)
}

/// Has the interpreter report again all that light mode told it not to.
#[cfg_attr(not(Py_3_12), allow(unused_variables))]
pub fn end_silence(py: Python<'_>) -> PyResult<()> {
    #[cfg(Py_3_12)]
    tool::end_silence(py)?;
    Ok(())
}

/// Whether the interpreter has refused to switch on the hook that these options need.
#[cfg_attr(not(Py_3_12), allow(unused_variables))]
pub fn is_refused(options: &Options) -> bool {
    #[cfg(Py_3_12)]
    {
        let is_own_hook_refused = options.hook == HookKind::SetProfile && tool::is_exhausted();
        options.needs_hooks() && (tool::lacks_events() || is_own_hook_refused)
    }
    #[cfg(not(Py_3_12))]
    false
}

/// Call while none of our hooks is on.
pub fn has_other_profiler(state: State<'_>) -> bool {
    #[cfg(Py_3_12)]
    if tool::is_profilers_id_taken(state.py).unwrap_or(true) {
        return true;
    }
    state.profile_slot().function().is_some()
}

/// Whether another tool has displaced our hook. Looking at `every_thread` can cost a visit to each.
pub fn is_displaced(state: State<'_>, every_thread: bool) -> bool {
    #[cfg(Py_3_12)]
    if tool::is_displaced(state.py).unwrap_or(true) {
        return true;
    }
    setprofile::is_displaced(state, every_thread)
}
