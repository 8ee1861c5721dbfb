//! Where work goes when it leaves the recorders, and the way from there to a profile.

mod account;
mod accounts;
mod archive;
mod catalog;
mod shares;
mod unassembled;
mod unrecorded;

pub use account::{AccountOptions, PROGRAM, SubscriberId};
pub use accounts::{Ledger, Reading};
pub use archive::Limits;
pub use catalog::{Catalog, Functions};
pub use shares::{CaptureWork, OpenCaptures};
pub use unassembled::Unassembled;
pub use unrecorded::UnrecordedBlocks;
