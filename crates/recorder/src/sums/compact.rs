//! Empties partitions, absorbs the partitions of closed captures, and eventually frees their memory.

use rustc_hash::FxHashSet;
use yrs_model::{NONE, Result, Values};

use super::Sums;
use super::absorbed::Absorbed;
use crate::work::LogicalPathRef;
use crate::{NodeRef, PartitionId, next_serial};

/// Below this, compacting would cost more than it frees.
const LEAST_WORTH_COMPACTING: usize = 64;
const MOST_NEW_PARTITIONS: usize = 2_000;

/// Whatever holds the ids of nodes, paths and partitions while the sums are compacted.
pub trait IdHolder {
    /// How many things [`Self::for_each_place`] visits, roughly.
    fn size(&self) -> usize;
    /// Lets `visit` see, and renumber, the place of each open or suspended call.
    fn for_each_place(&mut self, visit: &mut dyn FnMut(&mut NodeRef));
    fn partitions_in_use(&self) -> FxHashSet<PartitionId>;
}

impl Sums {
    /// The partitions that no subscription or capture wants, once enough have gathered. They arise while only
    /// another thread's capture keeps recording on.
    pub(crate) fn unwanted_if_due(&self) -> Option<Vec<PartitionId>> {
        let is_due =
            self.partitions.len() >= self.garbage.partitions_kept * 2 + LEAST_WORTH_COMPACTING;
        is_due.then(|| self.partitions.ids().filter(|&id| self.owner(id).is_unwanted()).collect())
    }

    /// Whether there are so many partitions that the tagged ones should go to the ledger.
    #[inline]
    pub fn has_too_many_partitions(&self) -> bool {
        self.partitions.len() > self.garbage.partitions_kept * 2 + MOST_NEW_PARTITIONS
    }

    /// Resets the baseline of `has_too_many_partitions`, so that partitions which cannot be moved do not trip it again.
    pub(crate) fn reset_partition_baseline(&mut self) {
        self.garbage.partitions_kept = self.partitions.len();
    }

    /// Whether the ledger should take the [`Wanted::Absorbed`](crate::Wanted::Absorbed).
    pub(crate) fn has_absorbed_too_much(&self) -> bool {
        self.absorbed.is_overdrawn()
    }

    pub(crate) fn discard_work(&mut self, partition: PartitionId) {
        for &node in &self.partitions[partition].nodes {
            self.tree.empty(node);
        }
        self.garbage.paths += self.partitions[partition].nodes.len() + self.zero(partition);
        self.count_as_garbage(partition);
    }

    pub(super) fn count_as_garbage(&mut self, emptied: PartitionId) {
        self.garbage.emptied += self.partitions[emptied].nodes.len() + 1;
    }

    /// Resets a partition whose nodes have been emptied. Returns how many entries of absorbed work it had.
    fn zero(&mut self, partition: PartitionId) -> usize {
        let partition = &mut self.partitions[partition];
        (partition.values, partition.origin) = (Values::default(), next_serial());
        partition.blames = None;
        match &mut partition.notes {
            Some(notes) if partition.is_recyclable => notes.clear(),
            notes => *notes = None,
        }
        for line in partition.lines.values_mut() {
            line.values = Values::default();
        }
        let absorbed = partition.absorbed.take().map_or(0, |absorbed| absorbed.len());
        self.absorbed.set(self.absorbed.count() - absorbed);
        absorbed
    }

    /// If the partition's capture has closed, merges it into the partition that lacks that capture.
    pub(crate) fn absorb_if_closed(&mut self, id: PartitionId) -> Result<()> {
        let owner = &self.partitions[id].owner;
        if owner.is_unwanted() {
            self.discard_work(id);
            return Ok(());
        }
        if owner.labels.has_closed_capture() && self.has_work(id) {
            self.absorb(id)?;
            self.tree.release_paths(&self.partitions[id].nodes);
            self.count_as_garbage(id);
        }
        Ok(())
    }

    /// The partition's capture must have closed. Returns how many of its nodes had values.
    pub(super) fn absorb(&mut self, id: PartitionId) -> Result<usize> {
        let target = self.partitions.variant(id, |owner| owner.labels = owner.labels.still_open());
        let Some([from, to]) = self.partitions.pair(id, target) else { return Ok(0) };
        to.values.add(&from.values)?;
        if let Some(blames) = from.blames.take() {
            to.blames.get_or_insert_default().add_all(*blames);
        }
        if let Some(notes) = &from.notes {
            to.notes().add(notes);
        }
        for (&key, line) in &from.lines {
            to.lines.entry(key).or_default().values.add(&line.values)?;
        }
        let sum = to.absorbed.get_or_insert_default();
        let before = sum.len();
        sum.note_origin(from.origin);
        let used = self.tree.absorb(&from.nodes, sum)?;
        if let Some(earlier) = &from.absorbed {
            sum.add_all(earlier)?;
        }
        self.absorbed.set(self.absorbed.count() + sum.len() - before);
        self.zero(id);
        Ok(used)
    }

    fn has_work(&self, partition: PartitionId) -> bool {
        let partition = &self.partitions[partition];
        partition.has_own_work()
            || partition.nodes.iter().any(|&node| !self.tree.is_empty(&self.tree[node]))
    }

    /// Compacting visits everything, so it waits until much can be freed. Returns whether it ran.
    pub(crate) fn compact_if_due(&mut self, holder: &mut impl IdHolder) -> Result<bool> {
        let size = self.tree.len() + self.partitions.len() + holder.size();
        let is_worth = |freed, size: usize| freed > LEAST_WORTH_COMPACTING.max(size / 2);
        let paths_are_due =
            |it: &Self| is_worth(it.garbage.paths, it.tree.paths.len() + it.absorbed.count());
        let is_due = is_worth(self.garbage.emptied, size)
            || paths_are_due(self) && is_worth(self.garbage.paths, size);
        if is_due {
            self.compact_nodes(holder);
            // Tasks that outlive a capture go on adding to its partitions.
            for id in self.partitions.ids().collect::<Vec<_>>() {
                self.absorb_if_closed(id)?;
            }
            if paths_are_due(self) {
                self.compact_paths(holder);
            }
        }
        Ok(is_due)
    }

    fn compact_nodes(&mut self, holder: &mut impl IdHolder) {
        self.garbage.emptied = 0;
        self.spare_partitions.clear();
        let mut keep = vec![false; self.tree.len()];
        holder.for_each_place(&mut |place| {
            for node in [place.node, place.overflow].into_iter().filter(|&node| node != NONE) {
                keep[node as usize] = true;
            }
        });
        let new_ids = self.tree.compact(keep, &mut self.partitions);
        let renumbered = |node: u32| new_ids.get(node as usize).copied().unwrap_or(NONE);
        holder.for_each_place(&mut |it| {
            [it.node, it.overflow] = [it.node, it.overflow].map(renumbered)
        });
        let (in_use, current) = (holder.partitions_in_use(), self.partition);
        self.partitions.compact(|partition| partition == current || in_use.contains(&partition));
    }

    fn compact_paths(&mut self, holder: &mut impl IdHolder) {
        self.garbage.paths = 0;
        self.logical_paths.clear();
        self.last_logical_path = (NONE, LogicalPathRef::ROOT);
        let mut keep = vec![false; self.tree.paths.len()];
        let absorbed = self.partitions.iter_mut().filter_map(|it| it.absorbed.as_deref());
        for (path, ..) in absorbed.flat_map(Absorbed::iter) {
            keep[path as usize] = true;
        }
        let new_ids = self.tree.compact_paths(keep);
        for absorbed in self.partitions.iter_mut().filter_map(|it| it.absorbed.as_mut()) {
            absorbed.renumber(&new_ids);
        }
        holder.for_each_place(&mut |place| place.path = new_ids[place.path as usize]);
    }
}
