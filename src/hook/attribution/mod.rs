//! Works out whose work an event is: which thread, greenlet, tag, capture and instance.

mod active;
pub mod greenlets;
pub mod instances;
pub mod labels;
pub mod names;
mod refresh;
pub mod routing;
mod steady;
pub mod threads;
pub mod timed;

pub use active::Active;
pub use refresh::{UNNAMED_STACK, follow_labels, refresh};
#[cfg(Py_3_12)]
pub use steady::{TaskSwitch, if_steady_without_calls};
pub use steady::{apply_next_labels, if_muted, if_steady};
