//! Where work goes when it leaves the recorders, and the way from there to a profile.

mod account;
mod archive;
mod books;
mod catalog;
mod contenders;
mod functions;
mod shares;
mod unassembled;

pub use account::{PROGRAM, Terms, UserId};
pub use archive::Limits;
pub use books::{Ledger, Reading};
pub use catalog::Catalog;
pub use functions::Functions;
pub use shares::{Share, Shares};
pub use unassembled::Unassembled;
