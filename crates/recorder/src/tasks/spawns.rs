//! Work that is started in one place and runs in another: where it begins, suspends and ends.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{ContextId, FunctionId, LEAST_STALL_NS, NONE, Role};
use yrs_system::clock::Stamp;
use yrs_system::memory::prefetch;

use super::TaskTracker;
use crate::stack::{Running, Stack, WorkId};
use crate::work::{Kind, LogicalPathId, Spawn, Waiting, Work};
use crate::{Activation, Callee, Ending, Labels, NodeRef, flag};

/// The address of a frame's code, and its function.
pub type CodeFrame = (usize, FunctionId);

impl TaskTracker<'_> {
    /// The running code starts work. The library calls in between are left off the logical path.
    pub fn spawn(&mut self, kind: Kind, now: u64) -> Spawn {
        self.stack.need_open_calls(now);
        self.with_work(|tracker, running| {
            let mut depths = (running.depth.unwrap_or(0)..tracker.stack.calls.len()).rev();
            let starter = depths.find_map(|depth| {
                let logical = tracker.logical_path_at(depth);
                let is_kept =
                    logical.role == Role::None || tracker.stack.calls[depth].has(flag::AWAITS);
                (is_kept || Some(depth) == running.depth).then_some(logical.id)
            });
            tracker.spawn_from(running, starter.unwrap_or(NONE), kind, now)
        })
    }

    fn spawn_from(
        &mut self,
        running: &mut Running,
        logical: LogicalPathId,
        kind: Kind,
        now: u64,
    ) -> Spawn {
        let partition = running.away.map_or(self.sums.partition, |away| away.partition);
        let may_wait = match running.work.is_task {
            _ if kind != Kind::Task => true,
            true => self.sums.shared.logical_paths.get(logical).role != Role::Loop,
            false => running.work.waits_for_loop(),
        };
        let children = may_wait.then(|| running.work.start_child(&mut self.sink(partition)));
        let starter = self.sums.shared.logical_paths.starter(logical);
        let owner = self.sums.owner(partition);
        let is_tagged = owner.labels.is_tagged() && self.sums.shared.has_blocks.load(Relaxed);
        Spawn { starter, kind, from: (owner.context, now), is_tagged, children }
    }

    /// For a greenlet whose start was not seen. `frames` were running at that start, innermost
    /// first, and `starter` is the stack that they were on, if it still exists.
    pub(crate) fn spawn_from_parked(
        &mut self,
        starter: Option<&mut Stack>,
        frames: &[CodeFrame],
        now: u64,
    ) -> Spawn {
        let still_open = |stack: &Stack| -> Option<(usize, NodeRef)> {
            let depth_of = |code| stack.calls.iter().rposition(|call| call.activation.code == code);
            frames.iter().enumerate().find_map(|(at, it)| Some((at, stack.place(depth_of(it.0)?))))
        };
        let found = starter.as_deref().and_then(still_open);
        let (ended, open) = found
            .map_or((frames.len(), NONE), |(at, place)| (at, self.sums.logical_path_of(place).id));
        let child =
            |parent, it: &(_, _)| self.sums.shared.logical_paths.child(parent, it.1, false).id;
        let logical = frames[..ended].iter().rfold(open, child);
        let mut unknown = Running::new(Work::new(false, now), NONE, None, 0);
        let running = starter.and_then(|it| it.works.last_mut()).unwrap_or(&mut unknown);
        self.spawn_from(running, logical, Kind::Thread, now)
    }

    /// The coroutine `root` is to be a task.
    pub fn spawn_task(&mut self, root: Activation, now: u64) {
        // One spawn may be reported twice, as when `ensure_future` calls `create_task`. The outer call counts.
        let caller = self.stack.calls.iter().nth_back(1).map(|call| call.since.wall);
        if self.tasks.unbegun.get(&root.frame).is_none_or(|(_, known)| Some(known.from.1) != caller)
        {
            let spawn = self.spawn(Kind::Task, now);
            self.tasks.unbegun.insert(root.frame, (root.code, spawn));
        }
    }

    /// The running code starts a task whose root light mode has switched off. The root's first step will not be
    /// reported, so no spawn is kept: a later task with the same frame address would take it.
    pub fn spawn_unreported_task(&mut self, now: u64) {
        self.stack.need_open_calls(now);
    }

    /// The `contextvars` context has changed, maybe to one that stands for a pool's job.
    #[inline(always)]
    pub fn switch_context(&mut self, job: Option<Box<Spawn>>) {
        self.tasks.has_new_context = true;
        if job.is_some() || self.tasks.expected.is_some() {
            // A cancelled job's context is freed, and its address is reused on the thread that made it.
            self.expect(job.map(|it| *it).filter(|it| it.from.0 != self.sums.current().context));
        }
    }

    /// The next call is the root of this work, if there is any.
    pub fn expect(&mut self, spawn: Option<Spawn>) {
        self.tasks.expected = spawn;
    }

    /// Takes the spawn of the coroutine at `frame`, if that is a new task. A task that was refused leaves a
    /// stale entry for the next frame at that address. The entry is ignored if the caller is a coroutine,
    /// since no task's first step is called straight from one.
    #[inline(always)]
    pub(crate) fn take_spawn(&mut self, frame: usize, awaits: bool) -> Option<Spawn> {
        if self.tasks.unbegun.is_empty() {
            return None;
        }
        let is_awaited = self.stack.innermost().is_some_and(|it| it.has(flag::AWAITS));
        self.tasks.unbegun.remove(&frame).filter(|_| awaits && !is_awaited).map(|(_, spawn)| spawn)
    }

    /// Whether the coroutine with this frame has been made a task, and has had no step.
    pub fn is_unbegun(&self, frame: usize) -> bool {
        self.tasks.unbegun.contains_key(&frame)
    }

    /// Ends a suspended task, if `frame` is its root.
    pub(crate) fn end_suspended(&mut self, id: WorkId, frame: usize, now: u64) {
        if let Some(mut running) = self.tasks.remove_rooted_at(id, frame) {
            let partition = running.away.map_or(self.sums.partition, |away| away.partition);
            self.book_wait_so_far(&mut running, partition, now);
            running.work.end(&mut self.sink(partition), now);
        }
    }

    /// Pushes the first step of the root of started work.
    #[inline(never)]
    pub(crate) fn begin_spawned(
        &mut self,
        spawn: Spawn,
        callee: Callee,
        at: Activation,
        flags: u8,
        now: Stamp,
    ) {
        let logical = self.sums.shared.logical_paths.child(spawn.starter, callee.site, true).id;
        let callee =
            Callee { logical: if logical == spawn.starter { NONE } else { logical }, ..callee };
        let place = self.stack.locate(self.sums, callee, self.sums.partition);
        self.sums.tree.count_call_in_steps(place);
        self.stack.push_step(place, at, flags, 0, now);
        let (from, is_job) = (Some(spawn.from), spawn.kind == Kind::Job);
        let work = Work::started_by(spawn, logical, flags & flag::AWAITS != 0, now.wall);
        self.begin_work(work, self.stack.calls.len() - 1, from);
        if let Some(running) = self.stack.works.last_mut().filter(|_| is_job) {
            running.outer_job_root = Some(std::mem::replace(&mut self.tasks.job_root, at).into());
        }
    }

    /// Begins work whose root is the call at `depth`.
    fn begin_work(&mut self, work: Work, depth: usize, from: Option<(ContextId, u64)>) {
        let id = self.tasks.next_work();
        let root = self.stack.calls[depth].activation.frame;
        self.stack.need_open_calls(self.stack.calls[depth].step_began);
        let mut running = Running::new(work, id, Some(depth), root);
        running.is_spawned = from.is_some();
        running.from = from.filter(|_| self.sums.has_timeline()).map(Box::new);
        self.stack.works.push(running);
    }

    /// A coroutine has just been pushed. `task` is the task that it suspended in, or [`NONE`].
    #[inline(always)]
    pub(crate) fn enter_task(&mut self, task: WorkId, is_thrown: bool, now: u64) {
        self.enter_task_at(task, self.stack.calls.len() - 1, is_thrown, now);
    }

    /// As [`Self::enter_task`], for coroutines that have been pushed from `depth` up.
    #[inline(always)]
    pub(crate) fn enter_task_at(&mut self, task: WorkId, depth: usize, is_thrown: bool, now: u64) {
        match self.stack.running_task() {
            Some(running) if task == NONE || task == running.id => {}
            _ => self.enter_other_task(task, depth, is_thrown, now),
        }
    }

    /// An exception is thrown into the innermost frame first, with the root not on the stack.
    #[inline(never)]
    fn enter_other_task(&mut self, task: WorkId, depth: usize, is_thrown: bool, now: u64) {
        let fetch = |next: &Option<Box<Running>>| next.as_deref().map_or((), prefetch);
        match self.tasks.suspended.prefetching_slot(task as usize, 1, fetch).and_then(Option::take)
        {
            Some(mut running)
                if is_thrown || running.root == self.stack.calls[depth].activation.frame =>
            {
                self.book_wait_so_far(&mut running, self.sums.partition, now);
                running.work.wake(is_thrown, now);
                (running.depth, running.away) = (Some(depth), None);
                self.stack.works.push(running);
            }
            other => {
                if let Some(running) = other {
                    self.tasks.suspended.insert(task as usize, running);
                }
                if self.stack.running_task().is_none() {
                    let mut work = Work::new(true, now);
                    if std::mem::take(&mut self.tasks.is_next_task_a_block) {
                        work.enter_block(&mut self.sink(self.sums.partition), now);
                    }
                    self.begin_work(work, depth, None);
                }
            }
        }
    }

    #[inline(never)]
    pub(crate) fn begin_wait(&mut self, by_default: Waiting, now: u64) {
        let next = self.stack.next_out(now);
        self.with_work(|tracker, running| tracker.note_wait(running, by_default, next, now));
    }

    /// All the running task's calls, of which the outermost is its root at depth `root`, begin to await at once.
    /// Returns the task's id.
    #[inline(always)]
    pub(crate) fn suspend_task(
        &mut self,
        root: usize,
        by_default: Waiting,
        now: Stamp,
    ) -> Option<WorkId> {
        let began = self.stack.calls[root].step_began;
        if now.wall - began >= self.sums.least_long {
            self.note_long_step(root, now.wall);
        }
        let mut running = self.stack.works.pop()?;
        let id = running.id;
        self.note_wait(&mut running, by_default, (root.wrapping_sub(1), 0), now.wall);
        self.end_step(&mut running, began, now.wall);
        self.tasks.suspended.insert(id as usize, running);
        self.return_to_loop(root, now);
        Some(id)
    }

    /// The work's outermost call on the stack is about to leave it.
    #[inline(never)]
    pub(crate) fn leave_work(&mut self, depth: usize, ending: Ending, now: Stamp) {
        let Some(mut running) = self.stack.works.pop() else { return };
        running.away.take_if(|away| ending == Ending::Call || away.next.0 != depth.wrapping_sub(1));
        let is_root = running.root == self.stack.calls[depth].activation.frame;
        if running.work.is_task {
            self.end_step(&mut running, self.stack.calls[depth].step_began, now.wall);
        }
        let is_step_over =
            is_root && running.work.is_task && (running.away.is_some() || running.is_spawned);
        if running.away.is_some() || !is_root {
            self.tasks.suspended.insert(running.id as usize, running);
        } else {
            if let Some(outer) = &running.outer_job_root {
                self.tasks.job_root = **outer;
            }
            self.cut(&mut running, depth + 1, now.wall);
            running.work.end(&mut self.sink(self.sums.partition), now.wall);
        }
        if is_step_over {
            self.return_to_loop(depth, now);
        }
    }

    /// Restores the loop's labels: a compiled event loop goes idle with no event for leaving a context.
    #[inline(always)]
    fn return_to_loop(&mut self, depth: usize, now: Stamp) {
        if std::mem::take(&mut self.tasks.has_new_context) && self.sums.current().labels.is_any() {
            self.take_labels_of_loop(depth, now);
        }
    }

    #[inline(never)]
    fn take_labels_of_loop(&mut self, depth: usize, now: Stamp) {
        let sums = &mut *self.sums;
        let partition = match depth.checked_sub(1).map(|below| self.stack.place(below)) {
            Some(place) if sums.logical_path_of(place).role != Role::Loop => return,
            Some(place) => sums.under_current_subscriptions(sums.tree[place.node].partition),
            None => sums.partitions.variant(sums.partition, |it| it.labels = Labels::default()),
        };
        sums.book_partition(now);
        sums.partition = partition;
    }

    #[inline(always)]
    fn end_step(&mut self, running: &mut Running, began: u64, now: u64) {
        if running.step.is_some() || self.stack.running_task().is_some() {
            self.end_long_or_eager_step(running, began, now);
        }
    }

    #[inline(never)]
    fn end_long_or_eager_step(&mut self, running: &mut Running, began: u64, now: u64) {
        if let Some(step) = running.step.take() {
            let length = step.length(began, now);
            if length >= LEAST_STALL_NS
                && let Some((logical, (labels, coroutine))) = step.culprit(length)
                && ![logical, coroutine].contains(&NONE)
            {
                let partition = self.sums.partition_with(&labels.still_open());
                partition.notes().stalls.entry((logical, coroutine)).or_default().note(length);
            }
        }
        // A task that runs inside another was started eagerly, so its starter has been waiting for it.
        if self.stack.running_task().is_some() {
            self.with_work(|tracker, outer| {
                let logical = tracker.logical_path_at(running.depth.unwrap_or(0).saturating_sub(1));
                outer.step.get_or_insert_default().note_other(began, now);
                outer.work.defer(logical, began, now);
            });
        }
    }

    /// A pool's job is about to give its result, which may wake its starter before the call returns.
    pub fn end_job(&mut self, now: u64) {
        self.with_work(|tracker, running| {
            if running.depth.is_some() && !running.work.is_task {
                tracker.cut(running, tracker.stack.calls.len(), now);
                running.work.end(&mut tracker.sink(tracker.sums.partition), now);
            }
        });
    }
}
