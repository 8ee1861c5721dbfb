//! The tasks that are not on a stack, and the view through which all work is followed.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use yrs_model::{Arrow, EventKind, Latency, NONE};

use crate::dense_map::DenseMap;
use crate::stack::{Running, Stack, WorkId};
use crate::sums::{Owner, Sums};
use crate::work::{LatencySink, LogicalPathRef, LogicalPaths, Segment, Spawn, Work};
use crate::{Activation, Ending, PartitionId, Subscriptions, flag};

#[derive(Default)]
pub struct Tasks {
    /// Work whose root will be the next call.
    pub expected: Option<Spawn>,
    /// Tasks that have had no step, each with its root's code, by its root's frame.
    pub(super) unbegun: FxHashMap<usize, (usize, Spawn)>,
    /// Tasks between two steps, by id.
    pub suspended: DenseMap<Box<Running>>,
    /// The root call of the pool's job that is running. With no job it is all zeros, which matches no call.
    pub job_root: Activation,
    last_work: WorkId,
    /// An unrecorded coroutine has entered a block, which belongs to the coroutine that it awaits.
    pub(super) is_next_task_a_block: bool,
    /// The `contextvars` context has changed since a task's step last ended.
    pub(super) has_new_context: bool,
}

impl Tasks {
    pub fn has_unbegun_task_of(&self, code: usize) -> bool {
        self.unbegun.values().any(|&(root, _)| root == code)
    }

    /// A new id, which is neither zero nor [`NONE`].
    pub fn next_work(&mut self) -> WorkId {
        self.last_work = self.last_work % (NONE - 1) + 1;
        self.last_work
    }

    pub fn clear(&mut self) {
        *self = Self { last_work: self.last_work, ..Self::default() };
    }

    /// Removes the task with this id, if `frame` is its root coroutine.
    pub fn remove_rooted_at(&mut self, id: WorkId, frame: usize) -> Option<Box<Running>> {
        self.suspended.get(id as usize).filter(|running| running.root == frame)?;
        self.suspended.remove(id as usize)
    }
}

/// Follows tasks, jobs and threads. It reads the stack, pushes only their roots, and books latency.
pub struct TaskTracker<'a> {
    pub(crate) tasks: &'a mut Tasks,
    pub(crate) stack: &'a mut Stack,
    pub(crate) sums: &'a mut Sums,
}

impl TaskTracker<'_> {
    pub(super) fn sink(&mut self, partition: PartitionId) -> PartitionSink<'_> {
        PartitionSink { sums: self.sums, partition }
    }

    #[inline(always)]
    pub(super) fn logical_path_at(&mut self, depth: usize) -> LogicalPathRef {
        self.sums.logical_path_of(self.stack.place(depth))
    }

    /// What the stack does outside any task, job or thread that was seen to start.
    pub(super) fn rest_of_stack(&self) -> Box<Running> {
        Running::new(Work::new(false, self.sums.resumed_at), NONE, None, 0)
    }

    /// Lends `act` the work that the running stack is doing.
    #[inline]
    pub(super) fn with_work<R>(&mut self, act: impl FnOnce(&mut Self, &mut Running) -> R) -> R {
        let mut running = self.stack.works.pop().unwrap_or_else(|| self.rest_of_stack());
        let result = act(self, &mut running);
        self.stack.works.push(running);
        result
    }

    /// Draws a step on its thread's lane, and a coroutine's call, up to each `yield`, on its task's lane.
    pub(super) fn draw_call(&self, running: &mut Running, depth: usize, ending: Ending, now: u64) {
        let call = &self.stack.calls[depth];
        let partition = self.sums.tree[call.place.node].partition;
        let what = EventKind::Call(self.sums.tree.paths[call.place.path].site);
        let is_task = running.work.is_task;
        let is_root = running.depth == Some(depth) && (ending == Ending::Call || !is_task);
        let mut arrow = running.from.take_if(|_| is_root).map(|from| Arrow::Spawn(from.0, from.1));
        if is_task && call.has(flag::AWAITS) && matches!(ending, Ending::Call | Ending::Yield) {
            self.sums.draw(partition, (running.id, what), (call.began(), now), arrow.take());
        }
        let began = call.step_began.max(self.stack.drawn_until);
        self.sums.draw(partition, (self.stack.lane, what), (began, now), arrow);
    }
}

/// Books latency to a partition.
pub struct PartitionSink<'a> {
    sums: &'a mut Sums,
    partition: PartitionId,
}

impl LatencySink for PartitionSink<'_> {
    fn add(&mut self, segment: Segment) {
        let partition = &mut self.sums.partitions[self.partition];
        let answered = partition.owner.labels.tagger().and_then(|request| request.answered_at());
        let segment = answered.map_or(Some(segment), |at| segment.within(0, at));
        if let Some(segment) = segment.filter(|it| it.logical != NONE) {
            let mut latency = Latency::default();
            latency.0[segment.spent as usize] = segment.time;
            partition.notes().latency.entry(segment.logical).or_default().add(latency);
        }
    }

    fn add_for_captures_only(&mut self, segment: Segment) {
        let unsubscribe = |owner: &mut Owner| owner.subscriptions = Subscriptions::default();
        let partition = self.sums.partitions.variant(self.partition, unsubscribe);
        PartitionSink { sums: self.sums, partition }.add(segment);
    }

    /// In a program that enters no blocks, tags come from a callback.
    fn is_in_block(&self) -> bool {
        self.sums.partitions[self.partition].owner.labels.is_tagged()
            && self.sums.shared.has_blocks.load(Relaxed)
    }

    fn logical_paths(&self) -> &LogicalPaths {
        &self.sums.shared.logical_paths
    }
}
