//! One partition's values for one path, in the size of a cache line.

use yrs_model::{FunctionId, NONE};
use yrs_system::clock::PackedStamp;

use super::Enclosures;
use super::values::CommonValues;
use crate::{NodeId, PartitionId, PathId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub path: PathId,
    /// Part of the key, because the callers' partitions decide the enclosures.
    pub parent: NodeId,
    pub partition: PartitionId,
}

/// Identifies a node, except for the root of started work, which also needs its logical path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub parent: NodeId,
    pub partition: PartitionId,
    pub site: FunctionId,
}

/// The sums are narrow. Whatever outgrows them goes to the node's rare values.
#[derive(Clone, Copy)]
#[repr(C)] // Keeps what every call reads side by side.
pub struct Node {
    pub(super) parent: NodeId,
    pub partition: PartitionId,
    pub site: FunctionId,
    pub(super) calls: u32,
    /// The total time, and then own time.
    pub(super) times: [PackedStamp; 2],
    /// Predictions of the next node to be entered: after entering this node, and after leaving it.
    pub(super) guesses: [NodeId; 2],
    /// The longest of the calls that are not ranked.
    pub(super) max_call: u16,
    pub(super) is_displaced: bool,
    /// Unless this is set, the node's rare values are all zero, and need not be fetched to find that out.
    pub(super) may_have_rare: bool,
    /// An index into the table of rare values, or [`NONE`].
    pub(super) rare: u32,
    pub path: PathId,
    pub(super) enclosures: Enclosures,
}

const _: () = assert!(size_of::<Node>() == 64);

impl Node {
    #[inline(always)]
    pub(super) fn new(key: Key, site: FunctionId, enclosures: Enclosures) -> Self {
        let Key { path, parent, partition } = key;
        let (calls, times, max_call, is_displaced, may_have_rare) = Default::default();
        let (guesses, rare) = ([NONE; 2], NONE);
        Self {
            parent,
            partition,
            site,
            calls,
            times,
            guesses,
            max_call,
            is_displaced,
            may_have_rare,
            rare,
            path,
            enclosures,
        }
    }

    #[inline(always)]
    pub(super) fn key(&self) -> Key {
        Key { path: self.path, parent: self.parent, partition: self.partition }
    }

    #[inline(always)]
    pub(super) fn origin(&self) -> Origin {
        Origin { parent: self.parent, partition: self.partition, site: self.site }
    }

    #[inline(always)]
    pub(super) fn common(&self) -> CommonValues {
        CommonValues::of(self.calls.into(), self.max_call.into(), self.times)
    }

    #[inline(always)]
    pub(super) fn is_zero(&self) -> bool {
        (self.calls, self.max_call, self.times) == Default::default()
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        (self.calls, self.max_call, self.times) = Default::default();
    }
}
