//! Reads partitions out of the sums.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::operations::OperationKey;
use yrs_model::{FunctionId, Level, Line, NONE, Nesting, ORIGINS_KEPT, Partition, Record};

use super::paths::{Caller, OVERFLOW};
use super::values::{CommonValues, PathValues, RareValues};
use super::{OpenPartition, PartitionGroup, Reader, Sums};
use crate::{Callee, NodeId, PartitionId, PathId};

#[derive(Clone, Debug)]
pub enum Wanted {
    All,
    Only(PartitionGroup),
    /// The partitions that hold the work of closed captures.
    Absorbed,
}

#[derive(Clone, Copy)]
pub enum Detail {
    Paths,
    /// Each function's totals, with neither paths nor edges.
    Functions,
}

impl Sums {
    pub fn partitions(&self, wanted: &Wanted) -> Vec<PartitionId> {
        match wanted {
            Wanted::All => self.partitions.ids().collect(),
            Wanted::Only(group @ PartitionGroup::Tag(tag)) => {
                // A task can outlive its request, and its open calls stay in the request's partition.
                let has_outlived = |&&id: &&PartitionId| {
                    let labels = &self.owner(id).labels;
                    labels.tagger().is_some_and(|it| !it.is_open())
                        && labels.effective_tag() == Some(tag)
                };
                let outliving =
                    self.partitions.in_group(&PartitionGroup::Requests).iter().filter(has_outlived);
                self.partitions.in_group(group).iter().chain(outliving).copied().collect()
            }
            Wanted::Only(group) => self.partitions.in_group(group).to_vec(),
            Wanted::Absorbed => {
                self.partitions.ids().filter(|&id| self.partitions[id].absorbed.is_some()).collect()
            }
        }
    }

    /// What is booked to a partition. Callers in other partitions appear as paths with no measures.
    pub fn read(&self, id: PartitionId, reader: Reader, detail: Detail) -> Option<Partition> {
        let partition = &self.partitions[id];
        let contention = partition.blames.as_ref().map(|it| it.read()).unwrap_or_default();
        let mut read = Partition { values: partition.values, contention, ..Partition::default() };
        let fold = match detail {
            Detail::Paths => self.read_paths(partition, reader, &mut read),
            Detail::Functions => {
                self.read_functions(partition, reader, &mut read)?;
                None
            }
        };
        let mut places = FxHashMap::default();
        let mut place = |id, logical_paths: &mut _| {
            self.shared.logical_paths.place((id, fold), &mut places, logical_paths)
        };
        for path in read.paths.iter_mut().filter(|path| path.logical != NONE) {
            path.logical = place(path.logical, &mut read.logical_paths);
        }
        if let Some(notes) = &partition.notes {
            notes.critical_path.read_into(&mut read, &mut place);
            for (&(id, coroutine), stalls) in &notes.stalls {
                read.stalls.insert((place(id, &mut read.logical_paths), coroutine), stalls.clone());
            }
            for (key, sums) in &notes.operations {
                let caller = match key.caller {
                    NONE => self.shared.logical_paths.owner_function(key.logical),
                    older => older,
                };
                let logical = place(key.logical, &mut read.logical_paths);
                let key = OperationKey { logical, caller, ..key.clone() };
                read.operations.entry(key).or_default().add(sums);
            }
            read.block_durations = notes.block_durations.clone();
            read.slowest = notes.slowest.clone();
        }
        for (&(function, number), slot) in
            partition.lines.iter().filter(|it| !it.1.values.is_zero())
        {
            read.lines.push(Line { function, number, values: slot.values });
        }
        if read == Partition::default() {
            return None;
        }
        let absorbed = partition.absorbed.iter().flat_map(|absorbed| absorbed.origins());
        read.origins.extend(absorbed.chain([&partition.origin]));
        read.origins.sort_unstable();
        read.origins.truncate(ORIGINS_KEPT);
        Some(read)
    }

    #[inline(always)]
    fn entries<'a>(&'a self, partition: &'a OpenPartition) -> impl Iterator<Item = PathValues<'a>> {
        let absorbed = partition.absorbed.iter().flat_map(|absorbed| absorbed.iter());
        partition.nodes.iter().map(|&id| self.tree.entry(id)).chain(absorbed)
    }

    /// Returns the function that stands for folded callers, if any were folded.
    fn read_paths(
        &self,
        partition: &OpenPartition,
        reader: Reader,
        read: &mut Partition,
    ) -> Option<FunctionId> {
        let size = partition.nodes.len() + partition.absorbed.as_ref().map_or(0, |it| it.len());
        let mut ids = RecordIds::new(self.tree.paths.len(), size);
        read.paths.reserve_exact(size.min(self.tree.paths.len()));
        if self.partitions.len() > 1 {
            self.fold_deep_callers(&partition.nodes, &mut ids, &mut read.paths);
        }
        let fold = (!read.paths.is_empty()).then_some(OVERFLOW);
        // `for_each` runs each half of the chained iterator as a loop of its own, which `for` does not.
        self.entries(partition).for_each(|(id, enclosures, common, rare)| {
            let (path, values) = (&self.tree.paths[id], common.with(rare));
            add_durations(read, path.site, rare);
            if values.is_zero() {
                return;
            }
            let nesting = match path.site {
                OVERFLOW => Nesting::UNCOUNTED,
                _ => enclosures.nesting(reader),
            };
            let (function, logical) = (path.site, self.tree.paths.callee(id).logical);
            match path.caller() {
                Caller::Site(link) => {
                    read.edges.push(Record { link, function, logical, nesting, values })
                }
                Caller::Path(parent) => {
                    let link = self.record_for(parent, &mut ids, &mut read.paths);
                    ids.set(id, read.paths.len() as u32);
                    read.paths.push(Record { link, function, logical, nesting, values });
                }
            }
        });
        fold
    }

    /// `None` if a sum overflows, which takes centuries.
    fn read_functions(
        &self,
        partition: &OpenPartition,
        reader: Reader,
        read: &mut Partition,
    ) -> Option<()> {
        let mut sums: IndexMap<_, (CommonValues, RareValues), FxBuildHasher> = IndexMap::default();
        self.entries(partition).try_for_each(|(id, enclosures, common, rare)| {
            let sum = sums.entry((self.tree.paths[id].site, enclosures)).or_default();
            sum.0.add(&common);
            rare.map_or(Some(()), |rare| sum.1.add(rare).ok())
        })?;
        for ((function, enclosures), (common, rare)) in sums {
            let (values, edge) = (common.with(Some(&rare)), Level::Uncounted);
            add_durations(read, function, Some(&rare));
            if function != OVERFLOW && !values.is_zero() {
                let nesting = Nesting { edge, ..enclosures.nesting(reader) };
                read.edges.push(Record { function, nesting, values, ..Record::default() });
            }
        }
        read.lacks_paths = !read.edges.is_empty();
        Some(())
    }

    /// Each partition repeats the path that leads to it, so a recursion with a tag for each level would
    /// take space quadratic in its depth. Such a path keeps only its last call, under [`OVERFLOW`].
    fn fold_deep_callers(&self, nodes: &[NodeId], ids: &mut RecordIds, records: &mut Vec<Record>) {
        let record = |link, function| Record { link, function, ..Record::default() };
        for caller in nodes.iter().filter_map(|&node| self.tree.deep_caller(node)) {
            if records.is_empty() {
                records.push(record(NONE, OVERFLOW));
            }
            if ids.get(caller) == NONE {
                ids.set(caller, records.len() as u32);
                records.push(record(0, self.tree.paths[caller].site));
            }
        }
    }

    /// The index of `path` in `records`, after adding it and its ancestors where they are missing.
    #[inline(always)]
    fn record_for(&self, path: PathId, ids: &mut RecordIds, records: &mut Vec<Record>) -> u32 {
        match ids.get(path) {
            NONE if path != NONE => self.add_records(path, ids, records),
            known => known,
        }
    }

    fn add_records(&self, mut path: PathId, ids: &mut RecordIds, records: &mut Vec<Record>) -> u32 {
        let mut missing = Vec::new();
        while path != NONE && ids.get(path) == NONE {
            missing.push(path);
            path = self.tree.paths[path].parent();
        }
        missing.into_iter().rev().fold(ids.get(path), |link, path| {
            let Callee { site: function, logical, .. } = self.tree.paths.callee(path);
            records.push(Record { link, function, logical, ..Record::default() });
            ids.set(path, records.len() as u32 - 1);
            records.len() as u32 - 1
        })
    }
}

#[inline(always)]
fn add_durations(partition: &mut Partition, site: FunctionId, rare: Option<&RareValues>) {
    if let Some(rare) = rare.filter(|it| !it.durations.is_empty()) {
        partition.durations.entry(site).or_default().add(&rare.durations);
    }
}

/// The index of each path's record. Sparse for a small partition, which must not pay for the whole tree.
enum RecordIds {
    Dense(Vec<u32>),
    Sparse(FxHashMap<PathId, u32>),
}

impl RecordIds {
    fn new(in_tree: usize, in_partition: usize) -> Self {
        match in_partition * 8 > in_tree {
            true => Self::Dense(vec![NONE; in_tree]),
            false => Self::Sparse(FxHashMap::default()),
        }
    }

    fn get(&self, path: PathId) -> u32 {
        let found = match self {
            Self::Dense(all) => all.get(path as usize),
            Self::Sparse(some) => some.get(&path),
        };
        found.copied().unwrap_or(NONE)
    }

    fn set(&mut self, path: PathId, index: u32) {
        match self {
            Self::Dense(all) => all[path as usize] = index,
            Self::Sparse(some) => drop(some.insert(path, index)),
        }
    }
}
