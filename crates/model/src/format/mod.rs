//! Profiles to and from bytes. Readers go by content, execute nothing, and trust no length.

mod atomic;
mod branches;
mod contention;
mod durations;
mod file;
mod foreign;
mod inputs;
pub mod marshal;
mod native;
mod objects;
mod old_arguments;
mod pickle;
pub mod pstats;
mod slow;
mod timeline;
mod values;
mod ystat;

pub use atomic::{set_aside, write_atomically};
pub use file::{from_bytes, load, save, to_bytes, write};
pub use inputs::{Merged, merge_files};
pub use native::{pack_strand, unpack_strand};
pub use old_arguments::without_unasked_arguments;
pub use slow::{open_slow, pack_slow};
