//! Turns one thread's events into sums. It is told the time, and knows nothing of Python.
//!
//! Every call is booked to a [node](tree): one for each call [path](paths) and
//! [strand](open_strand). A call belongs to the strand in which it began. A thread has one running
//! [stack](stack), and parks one for each greenlet that is switched out.
//!
//! [`Recorder`] is declared in `calls`. The files that add to it are `stacks`, `steps`, `plain_steps`,
//! `outliving`, `regions`, `lines`, `waiting`, `blocks`, `spawns`, `latency`, `drawing`, `evidence`,
//! `takeover`, `unfinished`, `read` and `compact`, and the rest are its parts.

mod absorbed;
mod blames;
mod blocks;
mod budget;
mod call;
mod calls;
mod clocked;
mod common;
mod compact;
mod dense_map;
mod drawing;
mod enclosure;
mod evidence;
mod explainer;
mod latency;
mod leases;
mod lines;
mod marks;
mod memory;
mod mirror;
mod notes;
mod open_strand;
mod outliving;
mod paths;
mod plain_steps;
mod rare;
mod read;
mod regions;
mod running;
mod shared;
mod spawns;
mod split;
mod stack;
mod stacks;
mod steps;
mod suspension;
mod takeover;
#[cfg(test)]
mod tests;
mod timelines;
mod tree;
mod unfinished;
mod waiting;

pub use blames::{FreshBlame, Holder};
pub use blocks::Crossing;
pub use call::{Activation, Callee, StrandId};
pub use calls::Recorder;
pub use clocked::Clocked;
pub use enclosure::Reader;
pub use evidence::Evidence;
pub use explainer::{Interval, Timed, Witness};
pub use leases::{LeaseId, Leases};
pub use marks::{Capture, Marks, next_serial};
pub use memory::table_bytes;
pub use open_strand::{Owner, Part};
pub use paths::OVERFLOW;
pub use read::{Detail, Wanted};
pub use regions::Unreported;
pub use shared::Shared;
pub use steps::Entry;
pub use suspension::Progress;
pub use takeover::RunningFrame;
pub use unfinished::{Absent, OpenCall};
