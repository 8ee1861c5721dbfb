//! Where events come from: the interpreter's two hooks, and the program's own probes.

pub mod blocking;
pub mod c_api;
pub mod causes;
mod collector;
mod hooks;
#[cfg(Py_3_12)]
mod monitoring;
pub mod probes;
mod setprofile;

pub use hooks::{
    end_silence, has_other_profiler, initialize, install, is_displaced, is_refused, remove,
    take_blocked_lines,
};
