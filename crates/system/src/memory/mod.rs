//! Keeps a shortage of memory from ending the program, as a failed allocation in Rust would.
//!
//! The [`Allocator`] counts what we hold, and falls back on a reserve of untouched address space.
//! As we grow, [`has_room`] keeps that reserve in proportion, and first has new call paths folded
//! and then recording paused, well before the program would miss what we take.

mod allocator;
mod cgroups;
mod pages;
mod prefetch;
mod reserve;
mod room;

pub use allocator::{Allocator, adopt_thread, is_starving, return_freed_pages};
pub use pages::{Pages, are_available, is_address_space_limited};
pub use prefetch::prefetch;
pub use reserve::initialize;
pub use room::{has_room, is_tight};
