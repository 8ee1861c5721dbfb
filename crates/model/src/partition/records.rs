//! A partition's records, and the addition of partitions.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::operations::{OperationKey, Operations};
use crate::{
    Breakdown, Contention, FunctionId, Histogram, LogicalPath, LogicalPathKey, Measure, Part,
    Result, Slowest, SparseValues, StallKey, Stalls, Timeline, TimelineKind, Values,
};

/// In [`Record::link`]: no parent, or no caller.
pub const NONE: u32 = u32::MAX;

/// Looks up the new index of a node that has moved. [`NONE`] stays `NONE`.
#[inline]
pub(crate) fn remap(new_indices: &[u32], index: u32) -> u32 {
    new_indices.get(index as usize).copied().unwrap_or(NONE)
}

/// Removes from a tree all but the needed nodes and their ancestors. Returns each node's new index or [`NONE`].
pub(crate) fn prune<T>(
    nodes: &mut Vec<T>,
    mut needed: Vec<bool>,
    parent: impl Fn(&mut T) -> &mut u32,
) -> Vec<u32> {
    for (at, node) in nodes.iter_mut().enumerate().rev() {
        if needed[at] && *parent(node) != NONE {
            needed[*parent(node) as usize] = true;
        }
    }
    let mut places = vec![NONE; nodes.len()];
    for (at, mut node) in std::mem::take(nodes).into_iter().enumerate().filter(|it| needed[it.0]) {
        *parent(&mut node) = remap(&places, *parent(&mut node));
        places[at] = nodes.len() as u32;
        nodes.push(node);
    }
    places
}

/// The limit on [`Partition::origins`]: enough to notice work merged twice, however many inputs there are.
pub const ORIGINS_KEPT: usize = 64;

/// Whether a record's calls ran inside other calls of the same thing, whose time covers theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Outermost,
    /// Inside such a call in the same partition.
    Recursive,
    /// Inside such a call in other partitions only: outermost once those are left out.
    InOtherPartition(Relation),
    /// The record plays no part in this view.
    Uncounted,
}

/// Whether the partitions of the enclosing calls share a record's context, and its tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Relation {
    #[default]
    Neither,
    Tag,
    Context,
    Both,
}

impl Relation {
    pub fn new(shares_context: bool, shares_tag: bool) -> Self {
        match (shares_context, shares_tag) {
            (false, false) => Self::Neither,
            (false, true) => Self::Tag,
            (true, false) => Self::Context,
            (true, true) => Self::Both,
        }
    }

    pub fn shares_context(self) -> bool {
        matches!(self, Self::Context | Self::Both)
    }

    pub fn shares_tag(self) -> bool {
        matches!(self, Self::Tag | Self::Both)
    }
}

impl Level {
    /// The level within a selection. `is_selected` says whether that has the enclosing calls' partitions.
    pub fn isolated_unless(self, is_selected: impl Fn(Relation) -> bool) -> Self {
        match self {
            Self::InOtherPartition(kin) if !is_selected(kin) => Self::Outermost,
            _ => self,
        }
    }
}

/// A record's [`Level`] in each of the three views that sum records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Nesting {
    pub function: Level,
    pub edge: Level,
    pub instance: Level,
}

impl Nesting {
    pub const UNCOUNTED: Self =
        Self { function: Level::Uncounted, edge: Level::Uncounted, instance: Level::Uncounted };

    pub fn map(self, change: impl Fn(Level) -> Level) -> Self {
        let Self { function, edge, instance } = self;
        Self { function: change(function), edge: change(edge), instance: change(instance) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// In `paths` the index of the parent, which comes earlier; in `edges` the calling function.
    pub link: u32,
    pub function: FunctionId,
    /// For the root of a task, thread or job, its index in `logical_paths`. Otherwise [`NONE`].
    pub logical: u32,
    pub nesting: Nesting,
    pub values: SparseValues,
}

// A large program's records are most of the memory that saving takes.
const _: () = assert!(size_of::<Record>() <= 56);

impl Default for Record {
    fn default() -> Self {
        let (function, nesting, values) = Default::default();
        Self { link: NONE, function, logical: NONE, nesting, values }
    }
}

impl Record {
    pub(crate) fn key(&self) -> RecordKey {
        (self.link, self.function, self.logical, self.nesting)
    }
}

pub(crate) type RecordKey = (u32, FunctionId, u32, Nesting);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    pub function: FunctionId,
    pub number: u32,
    /// [`Measure::Calls`] counts the line's hits.
    pub values: Values,
}

/// Each call is in exactly one counted record: a path, or an edge if its path was not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// The context's totals under this tag, including time outside profiled functions.
    pub values: Values,
    /// Serial numbers, unique in a session, of the runs of recording summed here. Sorted.
    pub origins: Vec<u64>,
    /// Some of `edges` never had paths, or lost them to a filter on rows.
    pub lacks_paths: bool,
    pub paths: Vec<Record>,
    pub edges: Vec<Record>,
    pub lines: Vec<Line>,
    pub contention: Contention,
    /// Durations of the finished calls that are [`Measure::Ranked`]. All other calls were short.
    pub durations: BTreeMap<FunctionId, Histogram>,
    /// Durations of the tag's blocks that ended on this context.
    pub block_durations: Histogram,
    pub slowest: Slowest,
    pub logical_paths: Vec<LogicalPath>,
    pub stalls: BTreeMap<StallKey, Stalls>,
    pub breakdown: Breakdown,
    pub operations: Operations,
    pub timeline: Timeline,
}

impl Partition {
    /// Every record that has data, with its caller or [`NONE`].
    pub fn calls(&self) -> impl Iterator<Item = (FunctionId, &Record)> {
        let paths = self.paths.iter().map(|path| (self.caller_on(path), path));
        let edges = self.edges.iter().map(|edge| (edge.link, edge));
        paths.chain(edges).filter(|(_, record)| !record.values.is_zero())
    }

    fn caller_on(&self, path: &Record) -> FunctionId {
        self.paths.get(path.link as usize).map_or(NONE, |parent| parent.function)
    }

    pub fn renumber(&mut self, mut new_id: impl FnMut(FunctionId) -> FunctionId) {
        for record in self.paths.iter_mut().chain(&mut self.edges) {
            record.function = new_id(record.function);
        }
        for edge in self.edges.iter_mut().filter(|edge| edge.link != NONE) {
            edge.link = new_id(edge.link);
        }
        for line in &mut self.lines {
            line.function = new_id(line.function);
        }
        for event in &mut self.timeline.events {
            if let TimelineKind::Call(function) = &mut event.what {
                *function = new_id(*function);
            }
        }
        for logical in &mut self.logical_paths {
            logical.key.function = new_id(logical.key.function);
        }
        self.change_stalls(|(logical, coroutine)| (logical, new_id(coroutine)));
        self.change_operations(|key| {
            let caller = if key.caller == NONE { NONE } else { new_id(key.caller) };
            OperationKey { operation: new_id(key.operation), caller, ..key }
        });
        for (function, durations) in std::mem::take(&mut self.durations) {
            self.durations.entry(new_id(function)).or_default().add(&durations);
        }
    }

    fn change_stalls(&mut self, mut change: impl FnMut(StallKey) -> StallKey) {
        for (key, stalls) in std::mem::take(&mut self.stalls) {
            self.stalls.entry(change(key)).or_default().add(&stalls);
        }
    }

    fn change_operations(&mut self, mut change: impl FnMut(OperationKey) -> OperationKey) {
        for (key, sums) in std::mem::take(&mut self.operations) {
            self.operations.entry(change(key)).or_default().add(&sums);
        }
    }

    /// Follows the logical paths to their new indices.
    pub(crate) fn move_logical_paths(&mut self, new_indices: &[u32]) {
        self.change_stalls(|(logical, coroutine)| (remap(new_indices, logical), coroutine));
        self.change_operations(|it| OperationKey { logical: remap(new_indices, it.logical), ..it });
        self.breakdown.change(|it| Some(Part { logical: remap(new_indices, it.logical), ..it }));
    }

    /// Makes a call outermost if its enclosing calls are in partitions that are not selected.
    pub fn isolate_unless(&mut self, is_selected: impl Fn(Relation) -> bool) {
        for record in self.paths.iter_mut().chain(&mut self.edges) {
            record.nesting = record.nesting.map(|level| level.isolated_unless(&is_selected));
        }
    }

    /// Keeps the first `limit` paths. The rest become edges, and their time shows under `marker`.
    pub fn cap_paths(mut self, limit: usize, marker: FunctionId) -> Result<Self> {
        let mut anchors: Vec<u32> = Vec::with_capacity(self.paths.len());
        for (index, path) in self.paths.iter().enumerate() {
            if index < limit {
                anchors.push(index as u32);
                continue;
            }
            anchors.push(remap(&anchors, path.link));
            if path.function != marker {
                let link = self.caller_on(path);
                self.edges.push(Record { link, logical: NONE, ..path.clone() });
            }
        }
        for (path, &link) in self.paths.iter_mut().zip(&anchors).skip(limit) {
            let mut values = path.values.dense().own_times();
            values[Measure::Calls] = path.values.get(Measure::Calls);
            let (nesting, values) = (Nesting::UNCOUNTED, values.into());
            *path = Record { link, function: marker, logical: NONE, nesting, values };
        }
        self.deduplicated()
    }

    pub(crate) fn deduplicated(self) -> Result<Self> {
        let mut sum = PartitionSum::default();
        sum.add(&self)?;
        Ok(sum.finish())
    }

    pub(crate) fn without_paths(&self) -> Self {
        Self {
            values: self.values,
            origins: self.origins.clone(),
            lacks_paths: self.lacks_paths,
            paths: Vec::new(),
            edges: self.edges.clone(),
            lines: self.lines.clone(),
            contention: self.contention.clone(),
            durations: self.durations.clone(),
            block_durations: self.block_durations.clone(),
            slowest: self.slowest.clone(),
            logical_paths: self.logical_paths.clone(),
            stalls: self.stalls.clone(),
            breakdown: self.breakdown.clone(),
            operations: self.operations.clone(),
            timeline: self.timeline.clone(),
        }
    }
}

/// Accumulates partitions, which must share one table of functions.
#[derive(Default)]
pub struct PartitionSum {
    partition: Partition,
    /// Built at the first addition: in a merge of many processes most partitions never see one.
    index: Option<Box<Index>>,
}

type RecordIndex = FxHashMap<RecordKey, u32>;

#[derive(Default)]
struct Index {
    paths: RecordIndex,
    edges: RecordIndex,
    lines: FxHashMap<(FunctionId, u32), u32>,
    logical_paths: FxHashMap<LogicalPathKey, u32>,
}

impl From<Partition> for PartitionSum {
    fn from(partition: Partition) -> Self {
        Self { partition, index: None }
    }
}

impl PartitionSum {
    pub fn add(&mut self, other: &Partition) -> Result<()> {
        let Some(index) = &mut self.index else {
            let first = std::mem::take(&mut self.partition);
            self.index = Some(Box::default());
            return self.add(&first).and_then(|()| self.add(other));
        };
        let sum = &mut self.partition;
        sum.values.add(&other.values)?;
        sum.contention.add_all(&other.contention);
        for (&function, durations) in &other.durations {
            sum.durations.entry(function).or_default().add(durations);
        }
        sum.block_durations.add(&other.block_durations);
        sum.slowest.add(other.slowest.iter().cloned());
        sum.timeline.add(&other.timeline);
        sum.lacks_paths |= other.lacks_paths;
        sum.origins.extend(&other.origins);
        sum.origins.sort_unstable();
        sum.origins.dedup();
        sum.origins.truncate(ORIGINS_KEPT);

        let mut logical_paths: Vec<u32> = Vec::with_capacity(other.logical_paths.len());
        for LogicalPath { key, latency } in &other.logical_paths {
            let key = LogicalPathKey { parent: remap(&logical_paths, key.parent), ..*key };
            let at = *index.logical_paths.entry(key).or_insert_with(|| {
                sum.logical_paths.push(LogicalPath { key, latency: Default::default() });
                sum.logical_paths.len() as u32 - 1
            });
            sum.logical_paths[at as usize].latency.add(*latency);
            logical_paths.push(at);
        }
        for (&(logical, coroutine), stalls) in &other.stalls {
            sum.stalls.entry((logical_paths[logical as usize], coroutine)).or_default().add(stalls);
        }
        for (part, time) in other.breakdown.iter() {
            let logical = remap(&logical_paths, part.logical);
            sum.breakdown.add(Part { logical, ..part.clone() }, time);
        }
        for (key, sums) in &other.operations {
            let key = OperationKey { logical: remap(&logical_paths, key.logical), ..key.clone() };
            sum.operations.entry(key).or_default().add(sums);
        }

        let mut moved_to: Vec<u32> = Vec::with_capacity(other.paths.len());
        for path in &other.paths {
            let link = remap(&moved_to, path.link);
            let logical = remap(&logical_paths, path.logical);
            let path = Record { link, logical, ..path.clone() };
            moved_to.push(add_record(&mut sum.paths, &mut index.paths, path)?);
        }
        for edge in &other.edges {
            add_record(&mut sum.edges, &mut index.edges, edge.clone())?;
        }
        for line in &other.lines {
            let (function, number) = (line.function, line.number);
            let at = *index.lines.entry((function, number)).or_insert_with(|| {
                sum.lines.push(Line { function, number, ..Line::default() });
                sum.lines.len() as u32 - 1
            });
            sum.lines[at as usize].values.add(&line.values)?;
        }
        Ok(())
    }

    pub fn so_far(&self) -> &Partition {
        &self.partition
    }

    pub fn finish(self) -> Partition {
        self.partition
    }
}

/// Returns the index of the record that `record` became or was added to.
fn add_record(records: &mut Vec<Record>, index: &mut RecordIndex, record: Record) -> Result<u32> {
    match index.entry(record.key()) {
        Entry::Occupied(found) => {
            records[*found.get() as usize].values.add(&record.values)?;
            Ok(*found.get())
        }
        Entry::Vacant(slot) => {
            records.push(record);
            Ok(*slot.insert(records.len() as u32 - 1))
        }
    }
}
