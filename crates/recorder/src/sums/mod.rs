//! The call tree and the partitions, where time and counts are added up. Every call is booked to a node,
//! of which there is one for each call path and partition. Reading a tag, or ending a thread or a
//! greenlet, costs a visit to its own partitions only.

mod absorbed;
mod blames;
mod budget;
mod compact;
mod critical_path;
mod enclosure;
mod node;
mod node_cache;
mod open_partition;
mod paths;
mod read;
mod recycling;
mod split;
mod timelines;
mod totals;
mod tree;
mod values;

pub use blames::{Holder, RawBlame};
pub use compact::IdHolder;
pub use enclosure::{Enclosure, Enclosures, Reach, Reader};
pub use open_partition::{
    LineKey, LineSlot, OpenPartition, Owner, PartitionGroup, Partitions, add_time,
};
pub use paths::OVERFLOW;
pub use read::{Detail, Wanted};
pub use split::Split;
pub use totals::{Shared, Sums};
pub use tree::Tree;
pub use values::RareValues;
