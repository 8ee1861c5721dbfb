//! How the native file holds a strand's logical paths, their latency, and its stalls.

use serde::{Deserialize, Serialize};

use super::values::{Numbers, bounded};
use crate::error::{Error, Result};
use crate::{Branch, BranchKey, FunctionId, Histogram, Latency, NONE, Stalls, Strand};

#[derive(Default, Serialize, Deserialize)]
pub struct StoredBranches {
    /// Parent + 1, function, whether it is spawned, and its latency.
    #[serde(deserialize_with = "bounded")]
    rows: Vec<Numbers<6>>,
    /// A path and its branch.
    #[serde(deserialize_with = "bounded")]
    roots: Vec<(u32, u32)>,
    /// Branch, coroutine, the longest, and the lengths.
    #[serde(deserialize_with = "bounded")]
    stalls: Vec<(u32, FunctionId, u64, Histogram)>,
}

impl StoredBranches {
    pub fn of(strand: &Strand, branches_of_paths: impl Iterator<Item = u32>) -> Option<Self> {
        let row = |Branch { key, latency }: &Branch| {
            Numbers([
                key.parent.wrapping_add(1).into(),
                key.function.into(),
                key.is_spawned.into(),
                latency.0[0],
                latency.0[1],
                latency.0[2],
            ])
        };
        let roots = (0..).zip(branches_of_paths);
        let stalls =
            strand.stalls.iter().map(|(key, it)| (key.0, key.1, it.longest, it.lengths.clone()));
        (!strand.branches.is_empty()).then(|| Self {
            rows: strand.branches.iter().map(row).collect(),
            roots: roots.filter(|&(_, branch)| branch != NONE).collect(),
            stalls: stalls.collect(),
        })
    }

    /// Checks every index but those of functions.
    pub fn add_to(self, strand: &mut Strand) -> Result<()> {
        let damaged = || Error::damaged("a logical path is out of place");
        for Numbers([parent, function, is_spawned, latency @ ..]) in self.rows {
            (parent <= strand.branches.len() as u64).then_some(()).ok_or_else(damaged)?;
            let (parent, function) =
                ((parent as u32).wrapping_sub(1), function.try_into().map_err(|_| damaged())?);
            let key = BranchKey { parent, function, is_spawned: is_spawned == 1 };
            strand.branches.push(Branch { key, latency: Latency(latency) });
        }
        let checked =
            |branch: u32| strand.branches.get(branch as usize).map(|_| branch).ok_or_else(damaged);
        for (path, branch) in self.roots {
            strand.paths.get_mut(path as usize).ok_or_else(damaged)?.branch = checked(branch)?;
        }
        for (branch, coroutine, longest, lengths) in self.stalls {
            strand.stalls.insert((checked(branch)?, coroutine), Stalls { longest, lengths });
        }
        Ok(())
    }
}
