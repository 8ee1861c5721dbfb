//! The tasks that are not on a stack, and the view through which all work is followed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use yrs_model::{Arrow, NONE, Scope, Text, TimelineKind};

use super::completions::Completions;
use super::stretches::Stretches;
use crate::dense_map::DenseMap;
use crate::stack::{Running, Stack, WorkId};
use crate::sums::{Owner, Sums};
use crate::work::{
    Booking, Kind, LogicalPathId, LogicalPathRef, LogicalPaths, RecentStalls, Segment, Sink, Spawn,
    Target, Wake, Work,
};
use crate::{Activation, Ending, Holder, Labels, PartitionId, Subscriptions, flag};

/// What only the hook can tell of a recorder's thread. A reader on another thread is told nothing of its frames.
pub trait OwnThread: Send {
    fn is_calling(&self) -> bool;
    fn name(&self) -> Option<Arc<OnceLock<Text>>>;
    /// The line that a running frame is at.
    fn line_of(&self, frame: Activation) -> Option<u32>;
    /// The lines of this frame whose calls have run without the GIL since a moment, and for how long.
    fn take_detached_lines(&self, frame: Activation, since: u64) -> SmallVec<[(u32, u64); 4]>;
}

#[derive(Default)]
pub struct Tasks {
    /// Work whose root will be the next call.
    pub expected: Option<Spawn>,
    /// Tasks that have had no step, each with its root's code, by its root's frame.
    pub(super) unbegun: FxHashMap<usize, (usize, Spawn)>,
    /// The frame of the one of those that is about to begin straight from another task's coroutine, or zero.
    pub(super) eager_root: usize,
    /// Tasks between two steps, by id.
    pub suspended: DenseMap<Box<Running>>,
    /// The root call of the pool's job that is running. With no job it is all zeros, which matches no call.
    pub job_root: Activation,
    last_work: WorkId,
    /// An unrecorded coroutine has entered a block, which belongs to the coroutine that it awaits.
    pub(super) is_next_task_a_block: bool,
    /// The `contextvars` context has changed since a task's step last ended.
    pub(super) has_new_context: bool,
    pub(super) stalls: RecentStalls,
    pub completed: Completions,
    pub stretches: Stretches,
    /// How many of gevent's greenlets have begun and not ended.
    pub(super) greenlets: usize,
    /// The code of a compiled loop's callback that has been found to be a timer's, and when that was.
    pub(super) timer_callback: (usize, u64),
    /// The job that ended last, and its labels.
    pub(super) last_job: Option<(Arc<Wake>, Labels)>,
    pub thread: Option<Box<dyn OwnThread>>,
}

impl Tasks {
    pub fn has_unbegun_task_of(&self, code: usize) -> bool {
        self.unbegun.values().any(|&(root, _)| root == code)
    }

    pub(super) fn has_suspended(&self) -> bool {
        self.suspended.values().next_back().is_some()
    }

    /// A new id, which is neither zero nor [`NONE`].
    pub fn next_work(&mut self) -> WorkId {
        self.last_work = self.last_work % (NONE - 1) + 1;
        self.last_work
    }

    pub fn clear(&mut self) {
        *self = Self { last_work: self.last_work, thread: self.thread.take(), ..Self::default() };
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
        let plain = self.sums.logical_path_of(self.stack.place(depth));
        match self.tasks.stretches.are_any_open() {
            true => self.with_operations(plain, depth + 1, depth + 1),
            false => plain,
        }
    }

    /// What the stack does outside any task, job or thread that was seen to start.
    pub(super) fn rest_of_stack(&self) -> Box<Running> {
        let scope = if self.stack.is_greenlet { Scope::Unawaited } else { Scope::Thread };
        Running::new(Work::new(Kind::Thread, scope, self.sums.resumed_at), NONE, None, 0)
    }

    /// The recent stalls, and a sink for this partition.
    pub(super) fn stalls_and_sink(
        &mut self,
        partition: PartitionId,
    ) -> (&RecentStalls, PartitionSink<'_>) {
        (&self.tasks.stalls, PartitionSink { sums: self.sums, partition })
    }

    /// The running thread as a holder, with its innermost user's function at `line`.
    pub(super) fn holder(&self, logical: LogicalPathId, line: u32, labels: Labels) -> Arc<Holder> {
        let thread_name = self.tasks.thread.as_ref().and_then(|it| it.name());
        let stack_trace = self.sums.shared.logical_paths.stack_trace(logical, line);
        Arc::new(Holder { thread_name, native_id: None, labels, stack_trace })
    }

    /// The depth of the call that the user's innermost function has made, on the way to the call at `depth`.
    #[inline(always)]
    fn entry_to_library(&self, depth: usize, logical: LogicalPathRef) -> Option<usize> {
        let beneath = logical.calls_beneath_users().filter(|it| (1..=depth).contains(it))?;
        (self.stack.calls[depth].place.overflow == NONE).then_some(depth + 1 - beneath)
    }

    /// The line of the user's that leads to the call at `depth`, if that has been noted. Otherwise zero.
    #[inline(always)]
    pub(super) fn noted_line(&self, depth: usize, logical: LogicalPathRef) -> u16 {
        self.entry_to_library(depth, logical).map_or(0, |it| self.stack.calls[it].called_at)
    }

    /// As [`Self::noted_line`], but first notes the line. The stack must be as the interpreter's is now.
    pub(super) fn note_line(&mut self, depth: usize, logical: LogicalPathRef) -> u16 {
        let Some(entry) = self.entry_to_library(depth, logical) else { return 0 };
        if self.stack.calls[entry].called_at == 0 {
            self.stack.calls[entry].called_at = self.line_of(entry - 1).try_into().unwrap_or(0);
        }
        self.stack.calls[entry].called_at
    }

    /// The line that the user's innermost function is at, for the innermost call, which has this path.
    pub(super) fn present_line(&mut self, logical: LogicalPathRef) -> u32 {
        let Some(depth) = self.stack.calls.len().checked_sub(1) else { return 0 };
        match logical.calls_beneath_users() {
            Some(0) => self.line_of(depth),
            _ => self.note_line(depth, logical).into(),
        }
    }

    fn line_of(&self, depth: usize) -> u32 {
        let thread = self.tasks.thread.as_ref();
        thread.and_then(|it| it.line_of(self.stack.calls[depth].activation)).unwrap_or(0)
    }

    pub fn innermost_path(&mut self) -> LogicalPathRef {
        match self.stack.calls.len() {
            0 => self.with_operations(LogicalPathRef::ROOT, 0, 0),
            calls => self.logical_path_at(calls - 1),
        }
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
        let what = TimelineKind::Call(self.sums.tree.paths[call.place.path].site);
        let is_task = running.work.is_task;
        let is_root = running.depth == Some(depth) && (ending == Ending::Call || !is_task);
        let from = running.details.as_mut().and_then(|it| it.from.take_if(|_| is_root));
        let mut arrow = from.map(|from| Arrow::Spawn(from.0, from.1));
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

impl Sink for PartitionSink<'_> {
    fn book(&mut self, target: Target<'_>, scope: Scope, segment: &Segment, booking: Booking) {
        let unsubscribe = |owner: &mut Owner| owner.subscriptions = Subscriptions::default();
        let partition = match target {
            Target::Current => self.partition,
            Target::Outside(labels) => self.sums.partition_under(&labels.still_open()),
            Target::Captures => self.sums.partitions.variant(self.partition, unsubscribe),
        };
        let partition = &mut self.sums.partitions[partition];
        let answered = partition.owner.labels.tagger().and_then(|request| request.answered_at());
        let time = answered.map_or(Some(segment.time), |at| Some(segment.within(0, at)?.time));
        let Some(time) = time.filter(|&it| it > 0) else { return };
        let sums = &mut partition.notes().critical_path;
        match booking {
            Booking::Add => sums.add(scope, &segment.activity, time),
            Booking::TakeBack => sums.take_back(scope, &segment.activity, time),
        }
    }

    /// In a program that enters no blocks, tags come from a callback.
    fn is_in_block(&self) -> bool {
        self.sums.partitions[self.partition].owner.labels.is_tagged()
            && self.sums.shared.has_blocks.load(Relaxed)
    }

    fn is_answered(&self) -> bool {
        let labels = &self.sums.partitions[self.partition].owner.labels;
        labels.tagger().is_some_and(|it| it.answered_at().is_some())
    }

    fn logical_paths(&self) -> &LogicalPaths {
        &self.sums.shared.logical_paths
    }
}
