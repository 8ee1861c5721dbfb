//! CPython's layouts, and every raw call into it, behind safe functions.
//!
//! Nothing here knows of the layers above. What the interpreter reports reaches them through
//! functions that they hand down.

mod builtin;
mod cell;
#[cfg(Py_3_12)]
pub mod cheap_state;
pub mod code_watch;
pub mod context_variable;
mod detached_reader;
pub mod door;
pub mod exceptions;
pub mod finalizers;
pub mod fork;
mod frame;
#[cfg(can_time_waits)]
pub mod gil;
pub mod greenlet;
#[cfg(can_listen)]
mod injection;
pub mod intercept;
mod layout;
#[cfg_attr(not(can_time_waits), allow(dead_code))]
mod line_table;
pub mod linking;
#[cfg(Py_3_12)]
pub mod local_tool;
pub mod lookups;
pub mod memory;
pub mod objects;
#[cfg(can_listen)]
pub mod others;
pub mod own_state;
pub mod panics;
mod profile_slot;
#[cfg(can_listen)]
pub mod remote;
#[cfg_attr(not(can_time_waits), allow(dead_code))]
pub mod stack_traces;
pub mod startup;
mod state;
mod strings;
pub mod support;
pub mod thread_data;
#[cfg(Py_3_12)]
pub mod tool;
mod verify;

pub use builtin::{Builtin, BuiltinKey};
pub use cell::{Alerted, Exclusive, Guard, Recent};
pub use detached_reader::{Access, DetachedReader};
pub use door::is_finalizing;
pub use exceptions::{Fallible, usage};
pub use frame::Frame;
pub use panics::{contain, note_failure};
pub use profile_slot::ProfileSlot;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
#[cfg(can_time_waits)]
pub use state::attached_state;
pub use state::{Ids, Position, State};
pub use strings::strings;
pub use support::Raised;

/// Makes everything that is made only once, or says why this interpreter cannot be profiled.
///
/// Nothing is left for later: a once-lock that is held while Python runs, or while its thread waits
/// for the GIL, stays locked for ever in a child that another thread forks meanwhile.
pub fn initialize(py: Python<'_>) -> PyResult<()> {
    verify::verify(py)?;
    #[cfg(Py_3_12)]
    cheap_state::initialize(State::of(py));
    py.get_type::<PanicException>();
    strings::initialize(py);
    builtin::initialize(py)?;
    finalizers::initialize(py)?;
    context_variable::initialize(py)?;
    #[cfg(Py_3_12)]
    tool::initialize(py)?;
    support::initialize(py)
}
