//! Profiles to and from bytes. Readers detect the format by content, execute nothing, and trust no length.

mod atomic;
mod contention;
mod file;
mod foreign;
mod inputs;
mod logical_paths;
mod marshal;
mod native;
mod objects;
mod old_arguments;
mod operations;
mod pickle;
pub mod pstats;
mod timeline;
mod values;
mod ystat;

pub use atomic::{set_aside, write_atomically};
pub use file::{from_bytes, load, open_slow, pack_slow, save, to_bytes, write};
pub use inputs::{Merged, merge_files};
pub use native::{pack_partition, unpack_partition};
pub use old_arguments::without_unasked_arguments;
