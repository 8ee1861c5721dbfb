//! What the profiler keeps: for the process, for the work recorded so far, and for each thread.

mod engine;
mod recording;
#[cfg_attr(not(can_rebind), allow(dead_code))]
pub mod seat;
mod store;
#[cfg_attr(not(Py_3_12), allow(dead_code))]
mod switched_off;
mod thread;
mod troubles;
pub mod witness;

pub use engine::{Block, engine, initialize, may_be_running, new_session};
pub use recording::Recording;
pub use store::{Finished, Store};
#[cfg(Py_3_12)]
pub use switched_off::Silence;
pub use thread::{FIRST_STATE, Live, Thread, next_context_id};
pub use troubles::Trouble;
