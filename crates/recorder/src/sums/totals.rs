//! One thread's sums: its call tree, its partitions, and the partition that new calls are booked to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustc_hash::FxHashMap;
use yrs_model::{
    Arrow, ContextId, LEAST_LONG_NS, Measure, NONE, Slow, TimelineEvent, TimelineKind,
};
use yrs_system::clock::Stamp;

use super::absorbed::Absorbed;
use super::budget::{Budgets, Reservation};
use super::timelines::Timelines;
use super::{OpenPartition, Owner, Partitions, Tree, add_time};
use crate::work::{LogicalPathRef, LogicalPaths, OperationsByObject, Wakeups};
use crate::{Labels, NodeId, NodeRef, PartitionId, PathId, Subscriptions, table_bytes};

#[derive(Clone)]
pub struct Shared {
    pub budgets: Budgets,
    pub logical_paths: Arc<LogicalPaths>,
    pub wakeups: Arc<Wakeups>,
    pub operations: Arc<OperationsByObject>,
    pub(crate) timelines: Arc<Timelines>,
    /// Whether any tag's block or request has been entered.
    pub(crate) has_blocks: Arc<AtomicBool>,
}

impl Shared {
    pub fn new(logical_paths: LogicalPaths) -> Self {
        let (budgets, wakeups, operations, timelines, has_blocks) = Default::default();
        Self {
            budgets,
            logical_paths: logical_paths.into(),
            wakeups,
            operations,
            timelines,
            has_blocks,
        }
    }
}

#[repr(C)] // Keeps what every event reads side by side.
pub struct Sums {
    /// The partition that new calls are booked to.
    pub(crate) partition: PartitionId,
    /// A call at least this long also counts for latency, percentiles and the timeline.
    pub(crate) least_long: u64,
    pub(crate) tree: Tree,
    pub(crate) partitions: Partitions,
    /// The current partition's subscriptions.
    pub(crate) subscriptions: Subscriptions,
    /// When the current partition's time was last booked; `None` while paused.
    booked_until: Option<Stamp>,
    pub(crate) resumed_at: u64,
    /// An event at least this long goes on the timeline.
    pub(crate) least_drawn: u64,
    pub(crate) shared: Shared,
    /// The logical path of each call path that has needed one.
    pub(super) logical_paths: FxHashMap<PathId, LogicalPathRef>,
    /// The entry that was last looked up there. Tasks mostly wait in a few places.
    pub(super) last_logical_path: (PathId, LogicalPathRef),
    /// One unit for each entry of absorbed work.
    pub(crate) absorbed: Reservation,
    pub(super) garbage: Garbage,
    /// Finished requests' partitions, for the next requests. The latest is last.
    pub(super) spare_partitions: Vec<PartitionId>,
}

/// Counts that say when compacting is worth its cost.
#[derive(Default)]
pub(super) struct Garbage {
    /// How many nodes and partitions have been emptied since the last compaction.
    pub emptied: usize,
    /// At most how many paths have lost their last use since paths were last compacted.
    pub paths: usize,
    /// How many partitions were left when unwanted ones were last dropped or handed over.
    pub partitions_kept: usize,
}

impl Sums {
    /// Over all nodes.
    pub fn count_of_calls(&self) -> u64 {
        (0..self.tree.len()).map(|node| self.tree.entry(node as NodeId).2.calls).sum()
    }

    /// Starts paused, and under no subscription. Captures will know the recorder by `id`.
    pub(crate) fn new(id: u64, context: ContextId, shared: &Shared) -> Self {
        let (mut partitions, subscriptions) = (Partitions::new(id), Subscriptions::default());
        Self {
            partition: partitions.intern(context, &Labels::default(), &subscriptions),
            least_long: LEAST_LONG_NS,
            tree: Tree::new(shared.budgets.nodes.clone()),
            partitions,
            subscriptions,
            booked_until: None,
            resumed_at: 0,
            least_drawn: u64::MAX,
            shared: shared.clone(),
            logical_paths: FxHashMap::default(),
            last_logical_path: (NONE, LogicalPathRef::ROOT),
            absorbed: Reservation::new(shared.budgets.absorbed.clone()),
            garbage: Garbage::default(),
            spare_partitions: Vec::new(),
        }
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    #[inline]
    pub fn owner(&self, partition: PartitionId) -> &Owner {
        &self.partitions[partition].owner
    }

    #[inline]
    pub(crate) fn owner_of(&self, node: NodeId) -> &Owner {
        self.owner(self.tree[node].partition)
    }

    /// The owner of the partition that new calls are booked to.
    #[inline]
    pub fn current(&self) -> &Owner {
        self.owner(self.partition)
    }

    /// Books new calls to this context and these labels, and to `subscriptions` if they are given.
    /// Open calls stay where they are.
    pub fn set_partition(
        &mut self,
        context: ContextId,
        labels: &Labels,
        subscriptions: Option<Subscriptions>,
        now: Stamp,
    ) {
        if let Some(subscriptions) = subscriptions {
            self.subscriptions = subscriptions;
        }
        self.book_partition(now);
        let switched = context != self.current().context && !self.is_paused();
        self.partition = self.partition_to_enter(context, labels);
        self.count_switches(switched.into());
    }

    /// The partition of the current context and subscriptions that has these labels.
    pub(crate) fn partition_under(&mut self, labels: &Labels) -> PartitionId {
        let context = self.current().context;
        if self.current().is(context, labels) {
            return self.partition;
        }
        self.partitions.intern(context, labels, &self.subscriptions)
    }

    /// Whether the partition differs from the current one in its labels at most.
    #[inline]
    pub(crate) fn is_recorded_as_current(&self, partition: PartitionId) -> bool {
        let owner = self.owner(partition);
        owner.context == self.current().context && owner.subscriptions == self.subscriptions
    }

    /// The partition with the same context and labels, for a call that outlasts a change of subscriptions.
    #[inline]
    pub(crate) fn under_current_subscriptions(&mut self, partition: PartitionId) -> PartitionId {
        if self.owner(partition).subscriptions == self.subscriptions {
            return partition;
        }
        self.partitions.variant(partition, |owner| owner.subscriptions = self.subscriptions.clone())
    }

    #[inline]
    pub fn count_switches(&mut self, count: u64) {
        self.partitions[self.partition].values[Measure::Switches] += count;
    }

    pub(crate) fn book_partition(&mut self, now: Stamp) {
        if let Some(since) = &mut self.booked_until {
            let elapsed = now - std::mem::replace(since, now);
            add_time(&mut self.partitions[self.partition].values, elapsed);
        }
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.booked_until.is_none()
    }

    pub(crate) fn resume(&mut self, now: Stamp) {
        (self.booked_until, self.resumed_at) = (Some(now), now.wall);
        self.count_switches(1);
    }

    /// The time so far must have been booked.
    pub(crate) fn pause(&mut self) {
        self.booked_until = None;
        while let Some(id) = self.spare_partitions.pop() {
            self.count_as_garbage(id);
        }
        for partition in self.partitions.iter_mut() {
            (partition.suspended, partition.parked, partition.is_recyclable) = (0, 0, false);
        }
    }

    pub(crate) fn partition_with(&mut self, labels: &Labels) -> &mut OpenPartition {
        let partition = self.partition_under(labels);
        &mut self.partitions[partition]
    }

    /// `labels` are the labels that were in force inside the block.
    pub fn count_block(&mut self, labels: &Labels, elapsed: u64) {
        let partition = self.partition_with(labels);
        partition.values[Measure::Blocks] += 1;
        partition.values[Measure::Elapsed] += elapsed;
        partition.values[Measure::MaxBlock] = partition.values[Measure::MaxBlock].max(elapsed);
        partition.notes().block_durations.note(elapsed);
    }

    pub fn keep_slow_block(&mut self, labels: &Labels, slow: Slow) {
        self.partition_with(labels).notes().slowest.add([slow]);
    }

    /// Events at least this long go on the timeline.
    pub fn set_timeline(&mut self, least: Option<u64>) {
        self.least_drawn = least.map_or(u64::MAX, |least| least.max(1));
        self.least_long = self.least_drawn.min(LEAST_LONG_NS);
    }

    #[inline(always)]
    pub(crate) fn draw(
        &self,
        partition: PartitionId,
        (lane, what): (u32, TimelineKind),
        (began, ended): (u64, u64),
        arrow: Option<Arrow>,
    ) {
        let length = ended.saturating_sub(began);
        if length >= self.least_drawn {
            self.add_to_timeline(partition, TimelineEvent { length, began, lane, what, arrow });
        }
    }

    #[inline(never)]
    fn add_to_timeline(&self, partition: PartitionId, event: TimelineEvent) {
        self.shared.timelines.add(event, self.owner(partition));
    }

    #[inline]
    pub(crate) fn has_timeline(&self) -> bool {
        self.least_drawn != u64::MAX
    }

    #[inline]
    pub(crate) fn logical_path_of(&mut self, place: NodeRef) -> LogicalPathRef {
        let path = if place.overflow == NONE { place.path } else { self.tree[place.overflow].path };
        if self.last_logical_path.0 != path {
            self.last_logical_path = (path, self.find_logical_path(path));
        }
        self.last_logical_path.1
    }

    #[inline]
    fn find_logical_path(&mut self, path: PathId) -> LogicalPathRef {
        self.logical_paths.get(&path).copied().unwrap_or_else(|| self.add_logical_path(path))
    }

    #[cold]
    fn add_logical_path(&mut self, mut path: u32) -> LogicalPathRef {
        let (paths, cache) = (&self.tree.paths, &mut self.logical_paths);
        let table = &self.shared.logical_paths;
        let mut missing = Vec::new();
        while path != NONE && !cache.contains_key(&path) && paths.callee(path).logical == NONE {
            missing.push(path);
            path = paths[path].parent();
        }
        let known = match path {
            NONE => LogicalPathRef::ROOT,
            _ => *cache.entry(path).or_insert_with(|| table.get(paths.callee(path).logical)),
        };
        missing.into_iter().rfold(known, |parent, path| {
            *cache.entry(path).or_insert(table.child(parent.id, paths[path].site, false))
        })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.tree.heap_bytes()
            + self.partitions.heap_bytes()
            + Absorbed::bytes_for(self.absorbed.count())
            + table_bytes::<(PathId, LogicalPathRef)>(self.logical_paths.capacity())
    }
}
