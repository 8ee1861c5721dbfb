//! Work that has left the recorders, serialized and bounded in size.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use yrs_model::format::{pack_partition, unpack_partition};
use yrs_model::{Contention, ContextId, FOLDED_CONTEXT, Partition, PartitionSum, Result, Tag};

use super::catalog::OwnedPartition;
use crate::{OVERFLOW, PartitionGroup, Wanted, table_bytes};

/// Above this archive size, finished contexts are folded even if their count is within the limit.
const MOST_BYTES: usize = 128 << 20;
const MOST_UNASKED_TAGS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub paths: usize,
    pub finished_contexts: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { paths: 1_000_000, finished_contexts: 20_000 }
    }
}

type Key = (ContextId, Option<Tag>);

#[derive(Default)]
pub struct Archive {
    pub limits: Limits,
    partitions: FxHashMap<Key, PackedPartition>,
    by_context: BTreeSet<Key>,
    by_tag: FxHashMap<Tag, FxHashSet<ContextId>>,
    /// Oldest first.
    finished: VecDeque<ContextId>,
    is_finished: FxHashSet<ContextId>,
    packed_bytes: usize,
}

/// The serialized partitions of one context and tag. They are summed whenever the later ones outweigh the
/// first, which keeps both the memory and the work in proportion to the result.
#[derive(Default)]
struct PackedPartition {
    packs: Vec<Box<[u8]>>,
    bytes: usize,
    contention: Contention,
}

impl PackedPartition {
    fn size(&self) -> usize {
        self.bytes + Contention::bytes_for(self.contention.len())
    }

    fn sum(&self) -> Result<Partition> {
        let mut partitions = self.packs.iter().map(|pack| unpack_partition(pack));
        let mut sum = PartitionSum::from(partitions.next().transpose()?.unwrap_or_default());
        for partition in partitions {
            sum.add(&partition?)?;
        }
        Ok(Partition { contention: self.contention.clone(), ..sum.finish() })
    }

    fn add(&mut self, partition: &Partition, path_limit: usize) -> Result<()> {
        let pack = pack_partition(partition)?;
        self.bytes += pack.len();
        self.packs.push(pack);
        self.contention.add_all(&partition.contention);
        self.contention.fold_if_due();
        if self.bytes > 3 * self.packs[0].len() {
            let mut sum = self.sum()?.cap_paths(path_limit, OVERFLOW)?;
            sum.breakdown.fold_if_due();
            let pack = pack_partition(&sum)?;
            (self.bytes, self.packs) = (pack.len(), vec![pack]);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    tags: usize,
    bytes: usize,
}

impl Size {
    /// This size plus room for a reasonable number of tags that nobody has asked to keep.
    pub fn and_unasked(self) -> Self {
        Self { tags: self.tags + MOST_UNASKED_TAGS, bytes: self.bytes + MOST_BYTES / 2 }
    }
}

impl Archive {
    pub fn store(&mut self, work: OwnedPartition) -> Result<()> {
        let OwnedPartition { context, tag, partition } = work;
        self.by_context.insert((context, tag.clone()));
        if let Some(tag) = &tag {
            self.by_tag.entry(tag.clone()).or_default().insert(context);
        }
        let packed = self.partitions.entry((context, tag)).or_default();
        let before = packed.size();
        packed.add(&partition, self.limits.paths)?;
        self.packed_bytes = self.packed_bytes + packed.size() - before;
        Ok(())
    }

    pub fn size(&self) -> Size {
        Size { tags: self.by_tag.len(), bytes: self.packed_bytes }
    }

    pub fn has_room_for(&self, tag: &Tag, most: Size) -> bool {
        self.by_tag.contains_key(tag)
            || self.by_tag.len() < most.tags && self.packed_bytes < most.bytes
    }

    pub fn knows(&self, context: ContextId) -> bool {
        let first = self.by_context.range((context, None)..).next();
        self.is_finished.contains(&context) || first.is_some_and(|(id, _)| *id == context)
    }

    pub fn finished(&self) -> impl Iterator<Item = ContextId> {
        self.finished.iter().copied()
    }

    fn keys(&self, wanted: &Wanted) -> Vec<Key> {
        match wanted {
            Wanted::All => self.by_context.iter().cloned().collect(),
            Wanted::Only(PartitionGroup::Context(id)) => {
                let onwards = self.by_context.range((*id, None)..);
                onwards.take_while(|(context, _)| context == id).cloned().collect()
            }
            Wanted::Only(PartitionGroup::Tag(tag)) => {
                let contexts = self.by_tag.get(tag).into_iter().flatten();
                contexts.map(|context| (*context, Some(tag.clone()))).collect()
            }
            Wanted::Only(_) | Wanted::Absorbed => Vec::new(),
        }
    }

    pub fn copy(&self, wanted: &Wanted) -> Result<Vec<OwnedPartition>> {
        let owned = |key| {
            let (partition, (context, tag)) = (self.partitions[&key].sum()?, key);
            Ok(OwnedPartition { context, tag, partition })
        };
        self.keys(wanted).into_iter().map(owned).collect()
    }

    pub fn take(&mut self, wanted: &Wanted) -> Result<Vec<OwnedPartition>> {
        let work = self.copy(wanted)?;
        for OwnedPartition { context, tag, .. } in &work {
            let key = (*context, tag.clone());
            self.packed_bytes -= self.partitions.remove(&key).map_or(0, |packed| packed.size());
            self.by_context.remove(&key);
            if let Some(Entry::Occupied(mut contexts)) = key.1.map(|tag| self.by_tag.entry(tag)) {
                contexts.get_mut().remove(context);
                if contexts.get().is_empty() {
                    contexts.remove();
                }
            }
        }
        self.partitions.shrink_to(self.partitions.len() * 2);
        self.by_tag.shrink_to(self.by_tag.len() * 2);
        Ok(work)
    }

    /// Notes that a context has finished. Gives the contexts folded to make room for it.
    pub fn finish(&mut self, context: ContextId) -> Result<Vec<ContextId>> {
        if self.is_finished.insert(context) {
            self.finished.push_back(context);
        }
        let mut folded = Vec::new();
        while self.finished.len() > self.limits.finished_contexts || self.packed_bytes > MOST_BYTES
        {
            let Some(oldest) = self.finished.pop_front() else { break };
            self.is_finished.remove(&oldest);
            for work in self.take(&Wanted::Only(PartitionGroup::Context(oldest)))? {
                self.store(OwnedPartition { context: FOLDED_CONTEXT, ..work })?;
            }
            folded.push(oldest);
        }
        Ok(folded)
    }

    pub fn heap_bytes(&self) -> usize {
        const ALLOCATIONS_PER_PARTITION: usize = 48;
        self.packed_bytes
            + table_bytes::<(Key, PackedPartition)>(self.partitions.capacity())
            + self.partitions.len() * ALLOCATIONS_PER_PARTITION
            // B-tree nodes are about half full.
            + self.by_context.len() * 2 * size_of::<Key>()
            + table_bytes::<(Tag, FxHashSet<ContextId>, [ContextId; 4])>(self.by_tag.capacity())
            + table_bytes::<[ContextId; 2]>(self.is_finished.capacity())
    }
}
