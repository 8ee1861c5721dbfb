//! Brings the sums up to date for a reader, and empties them afterwards.

use rustc_hash::FxHashSet;
use yrs_model::{Measure, Result};
use yrs_system::clock::Stamp;

use super::Recorder;
use crate::stack::{Parked, ParkedStacks, Running, Stack};
use crate::sums::{IdHolder, OpenPartition, Sums};
use crate::suspensions::Suspensions;
use crate::tasks::{TaskTracker, Tasks};
use crate::{NodeRef, PartitionId, table_bytes};

/// The parts that hold ids into the sums.
struct OpenWork<'a> {
    stack: &'a mut Stack,
    parked: &'a mut ParkedStacks,
    suspensions: &'a mut Suspensions,
    tasks: &'a Tasks,
}

impl IdHolder for OpenWork<'_> {
    fn size(&self) -> usize {
        self.suspensions.by_frame.slots()
            + self.suspensions.parked_tasks.slots()
            + self.parked.by_id.len()
    }

    fn for_each_place(&mut self, visit: &mut dyn FnMut(&mut NodeRef)) {
        for stack in self.parked.stacks_mut().chain([&mut *self.stack]) {
            stack.for_each_place(&mut *visit);
        }
        self.suspensions.for_each_place(visit);
    }

    fn partitions_in_use(&self) -> FxHashSet<PartitionId> {
        let stacks = self.parked.chain(self.stack);
        let works = stacks.clone().flat_map(|stack| &stack.works);
        let works = works.chain(self.tasks.suspended.values());
        (stacks.flat_map(|stack| &stack.cursors).map(|cursor| cursor.partition))
            .chain(self.suspensions.iter().filter_map(|it| Some(it.line?.partition)))
            .chain(self.parked.by_id.values().map(|parked| parked.partition))
            .chain(works.filter_map(|running| Some(running.away?.partition)))
            .collect()
    }
}

impl Recorder {
    /// Books the time so far of the calls that are still open in these partitions, or in all partitions.
    pub(crate) fn settle(&mut self, partitions: Option<&[PartitionId]>, now: Stamp) {
        let Self { stack, sums, parked, suspensions, .. } = self;
        if sums.is_paused() {
            return;
        }
        sums.book_partition(now);
        // A reader on another thread may come between two of a chain's suspensions.
        if !suspensions.recursive.may_go_on(stack) {
            suspensions.end_recursive_awaits(sums);
        }
        stack.settle(sums, now);
        suspensions.recursive.keep_going(stack);
        // Reading one request must not cost a visit to every other request's greenlets and tasks.
        let any = |test: fn(&OpenPartition) -> bool, sums: &Sums| {
            partitions.is_none_or(|ids| ids.iter().any(|&id| test(&sums.partitions[id])))
        };
        if any(|partition| partition.parked > 0, sums) {
            parked.settle(sums, now.wall);
        }
        if any(|partition| partition.suspended > 0 || !partition.lines.is_empty(), sums) {
            suspensions.split_parked_tasks(sums);
            for suspension in suspensions.iter_mut() {
                suspension.book(sums, now.wall);
            }
        }
    }

    /// Books the latency so far of all work. `is_last` if recording is about to stop.
    pub fn settle_works(&mut self, is_last: bool, now: u64) {
        let Self { stack, sums, parked, tasks, .. } = self;
        TaskTracker { tasks, stack, sums }.settle(parked, is_last, now);
    }

    /// Lets `read` see the calls that are on a stack or awaiting as [`Measure::Open`].
    pub(crate) fn with_open_calls<R>(&mut self, read: impl FnOnce(&mut Self) -> R) -> R {
        let calls = self.parked.chain(&self.stack).flat_map(|stack| &stack.calls);
        let calls =
            calls.chain(self.suspensions.parked_tasks.values().flat_map(|task| &task.calls));
        let awaiting = self.suspensions.iter().filter(|it| it.is_accruing());
        let nodes: Vec<_> =
            calls.map(|it| it.place.node).chain(awaiting.map(|it| it.place.node)).collect();
        for &node in &nodes {
            self.sums.tree.rare(node)[Measure::Open] += 1;
        }
        let result = read(self);
        for node in nodes {
            self.sums.tree.rare(node)[Measure::Open] = 0;
        }
        result
    }

    /// Discards the partitions' work, because it is unwanted or has been read.
    pub fn empty(&mut self, partitions: &[PartitionId]) -> Result<()> {
        for &partition in partitions {
            self.sums.discard_work(partition);
        }
        self.compact_if_due()
    }

    /// Merges each of a closed capture's partitions into the partition that lacks that capture.
    pub(crate) fn absorb(&mut self, partitions: &[PartitionId]) -> Result<()> {
        match *partitions {
            [only] if !self.stack.refers_to(only, &self.sums.tree) => self.sums.recycle(only)?,
            _ => partitions.iter().try_for_each(|&it| self.sums.absorb_if_closed(it))?,
        }
        self.compact_if_due()
    }

    /// Throws away work that nobody will ever read.
    pub fn drop_unwanted_if_due(&mut self) -> Result<()> {
        if let Some(unwanted) = self.sums.unwanted_if_due() {
            self.empty(&unwanted)?;
            self.sums.reset_partition_baseline();
        }
        Ok(())
    }

    fn compact_if_due(&mut self) -> Result<()> {
        let Self { stack, sums, parked, suspensions, tasks, .. } = self;
        if sums.compact_if_due(&mut OpenWork { stack, parked, suspensions, tasks })? {
            suspensions.by_frame.shrink();
            suspensions.parked_tasks.shrink();
            tasks.suspended.shrink();
        }
        Ok(())
    }

    pub fn heap_bytes(&self) -> usize {
        self.sums.heap_bytes()
            + self.parked.chain(&self.stack).map(Stack::heap_bytes).sum::<usize>()
            + table_bytes::<(u64, Parked)>(self.parked.by_id.capacity())
            + self.tasks.suspended.slots() * size_of::<Running>()
            + self.tasks.completed.heap_bytes()
            + self.suspensions.heap_bytes()
    }
}
