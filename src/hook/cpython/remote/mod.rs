//! Reads an interpreter without its cooperation: this process's without its GIL, or another process's of the
//! same version.
//!
//! Every read goes through the kernel, and nothing is stopped for it. So memory may change or be freed
//! at any moment, and the worst that comes of that is an answer of `None`. Only `withdraw_request` writes.

mod frames;
mod locks;
mod objects;
mod runtime;
mod states;
mod tasks;
mod threads;

pub use frames::Frames;
pub use objects::request_line;
pub use runtime::{Build, Runtime};
pub use states::withdraw_request;
pub use threads::{Wait, snapshot};
