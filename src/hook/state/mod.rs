//! What the profiler keeps: for the process, for the work recorded so far, and for each thread.

pub mod budget;
mod engine;
pub mod own_thread;
mod problems;
mod recording;
mod store;
mod thread;
pub mod wait_source;
#[cfg_attr(not(can_time_waits), allow(dead_code))]
pub mod wait_state;

pub use engine::{
    Block, SwitchedOff, engine, initialize, may_be_running, may_have_budget, new_session,
};
pub use problems::Problem;
pub use recording::Recording;
pub use store::{Finished, Store};
pub use thread::{FIRST_STATE, Live, Thread, next_context_id};
