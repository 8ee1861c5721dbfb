//! How the native file holds a partition's logical paths, their latency, and its stalls.

use serde::{Deserialize, Serialize};

use super::values::{Numbers, bounded};
use crate::{
    Error, FunctionId, Histogram, Latency, LogicalPath, LogicalPathKey, Partition, Result, Stalls,
};

#[derive(Default, Serialize, Deserialize)]
pub struct StoredLogicalPaths {
    /// Parent + 1, function, whether it is spawned, and its latency.
    #[serde(deserialize_with = "bounded")]
    rows: Vec<Numbers<6>>,
    /// Pairs of a path's index and its logical path's.
    #[serde(deserialize_with = "bounded")]
    roots: Vec<(u32, u32)>,
    /// Logical path, coroutine, longest stall, and the histogram of stalls.
    #[serde(deserialize_with = "bounded")]
    stalls: Vec<(u32, FunctionId, u64, Histogram)>,
}

impl StoredLogicalPaths {
    /// The indices in `roots` are those of the paths in the order of writing.
    pub fn of(partition: &Partition, roots: Vec<(u32, u32)>) -> Option<Self> {
        let row = |&LogicalPath { key, latency: Latency([on_stack, awaiting, in_tag]) }: &_| {
            let (parent, function) = (key.parent.wrapping_add(1).into(), key.function.into());
            Numbers([parent, function, key.is_spawned.into(), on_stack, awaiting, in_tag])
        };
        let stalls =
            partition.stalls.iter().map(|(key, it)| (key.0, key.1, it.longest, it.lengths.clone()));
        (!partition.logical_paths.is_empty()).then(|| Self {
            rows: partition.logical_paths.iter().map(row).collect(),
            roots,
            stalls: stalls.collect(),
        })
    }

    /// Checks every index but those of functions.
    pub fn add_to(self, partition: &mut Partition) -> Result<()> {
        let damaged = || Error::damaged("a logical path is out of place");
        for Numbers([parent, function, is_spawned, latency @ ..]) in self.rows {
            if parent > partition.logical_paths.len() as u64 {
                return Err(damaged());
            }
            let parent = (parent as u32).wrapping_sub(1);
            let function = function.try_into().map_err(|_| damaged())?;
            let key = LogicalPathKey { parent, function, is_spawned: is_spawned == 1 };
            partition.logical_paths.push(LogicalPath { key, latency: Latency(latency) });
        }
        let checked = |logical: u32| {
            partition.logical_paths.get(logical as usize).map(|_| logical).ok_or_else(damaged)
        };
        for (path, logical) in self.roots {
            partition.paths.get_mut(path as usize).ok_or_else(damaged)?.logical = checked(logical)?;
        }
        for (logical, coroutine, longest, lengths) in self.stalls {
            partition.stalls.insert((checked(logical)?, coroutine), Stalls { longest, lengths });
        }
        Ok(())
    }
}
