//! Work that is started in one place and runs in another: who starts it, and where it begins.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{ContextId, FunctionId, NONE, Role, Scope, TimeKind};
use yrs_system::clock::Stamp;

use super::TaskTracker;
use crate::stack::{Running, Stack, WorkId};
use crate::work::{Activity, Kind, LogicalPathId, Spawn, Work};
use crate::{Activation, Callee, NodeRef, flag};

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
            let starter = starter.unwrap_or(NONE);
            let mut spawn = tracker.spawn_from(running, starter, kind, now);
            if kind == Kind::Task && spawn.children.is_none() && running.work.stands_for_thread() {
                // The loop's entry point, such as `asyncio.run`, starts the task that the thread will wait for.
                let is_entering_loop = tracker.innermost_path().is_in_loop
                    && !tracker.sums.shared.logical_paths.get(starter).is_in_loop;
                spawn.stands_for_thread = is_entering_loop || running.work.is_task;
            }
            spawn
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
        // A thread waits for tasks only by running their loop, which counts only where all of its time must.
        let may_wait = kind != Kind::Task || running.work.is_task || running.work.is_timed();
        let children =
            may_wait.then(|| running.work.start_child(&mut self.sink(partition))).flatten();
        let starter = self.sums.shared.logical_paths.starter(logical);
        let owner = self.sums.owner(partition);
        let is_tagged = owner.labels.is_tagged() && self.sums.shared.has_blocks.load(Relaxed);
        let (starting_work, from) = (running.work.serial_as_starter(), (owner.context, now));
        let (stands_for_thread, object) = (false, None);
        Spawn { starter, starting_work, kind, from, is_tagged, stands_for_thread, object, children }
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
        let mut unknown =
            Running::new(Work::new(Kind::Thread, Scope::Unawaited, now), NONE, None, 0);
        let running = starter.and_then(|it| it.works.last_mut()).unwrap_or(&mut unknown);
        self.spawn_from(running, logical, Kind::Greenlet, now)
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

    /// The coroutine `root` is about to begin as a task. If that is inside another, that one has just started it.
    pub fn spawn_eager_task(&mut self, root: Activation, now: u64) {
        if self.stack.running_task().is_some() && !self.is_unbegun(root.frame) {
            self.spawn_task(root, now);
            self.tasks.eager_root = root.frame;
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
    /// since only an eager task's first step is called straight from one.
    #[inline(always)]
    pub(crate) fn take_spawn(&mut self, frame: usize, awaits: bool) -> Option<Spawn> {
        if self.tasks.unbegun.is_empty() {
            return None;
        }
        let is_awaited = self.stack.innermost().is_some_and(|it| it.has(flag::AWAITS))
            && std::mem::take(&mut self.tasks.eager_root) != frame;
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
            self.end_wait(&mut running, partition, None, now);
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
        flags: u16,
        now: Stamp,
    ) {
        let root = self.sums.shared.logical_paths.child(spawn.starter, callee.site, true);
        let callee =
            Callee { logical: if root.id == spawn.starter { NONE } else { root.id }, ..callee };
        let place = self.stack.locate(self.sums, callee, self.sums.partition);
        self.sums.tree.count_call_in_steps(place);
        self.stack.push_step(place, at, flags, 0, now);
        let (from, kind, object) = (Some(spawn.from), spawn.kind, spawn.object);
        let mut work = Work::started_by(spawn, root.id, flags & flag::AWAITS != 0, now.wall);
        match kind {
            Kind::Task if root.role == Role::Loop => work.silence(),
            Kind::Job => self.spend_queued(&mut work),
            _ => {}
        }
        self.begin_work(work, self.stack.calls.len() - 1, from);
        let Some(running) = self.stack.works.last_mut() else { return };
        match kind {
            Kind::Job => {
                running.details().outer_job_root =
                    Some(std::mem::replace(&mut self.tasks.job_root, at))
            }
            Kind::Greenlet => {
                (running.details().resumed_at, running.details().object) = (now.wall, object);
                self.tasks.greenlets += 1;
            }
            Kind::Thread => running.details().object = object,
            _ => {}
        }
    }

    /// Blames the time from a job's submission to its beginning on the job that its worker ran before. Where that one
    /// was itself queued, the time goes to the jobs that were in its way.
    fn spend_queued(&mut self, job: &mut Work) {
        let (submitted, began) = (job.identity.started, job.identity.began);
        let queued =
            |holder| Activity { holder, ..Activity::new(NONE, 0, TimeKind::Queued, false) };
        let (mut segments, mut reached) = (Vec::new(), submitted);
        if let Some((earlier, labels)) =
            self.tasks.last_job.as_ref().filter(|it| it.0.at > submitted)
        {
            let its_wait = earlier
                .segments
                .iter()
                .filter(|it| it.activity.kind == TimeKind::Queued && it.activity.logical == NONE);
            segments.extend(its_wait.filter_map(|it| it.within(submitted, began)));
            let from = submitted + segments.iter().map(|it| it.time).sum::<u64>();
            reached = earlier.at.min(began).max(from);
            let activity = earlier.main_activity(from, reached);
            let holder = activity.map(|it| self.holder(it.logical, it.line, labels.clone()));
            segments.push(queued(holder).during(from, reached));
        }
        // The rest is only the worker's waking or starting, unless it may have been in a job that was not seen.
        let is_new = self.stack.calls.first().is_some_and(|it| it.step_began >= submitted)
            && self.stack.calls.len() > 1;
        let kind = if is_new || self.tasks.last_job.is_some() {
            TimeKind::Preempted
        } else {
            TimeKind::Queued
        };
        segments.push(Activity { kind, ..queued(None) }.during(reached.min(began), began));
        for segment in segments {
            job.keep(&mut self.sink(self.sums.partition), segment);
        }
    }

    /// Begins work whose root is the call at `depth`.
    pub(super) fn begin_work(&mut self, work: Work, depth: usize, from: Option<(ContextId, u64)>) {
        let id = self.tasks.next_work();
        let root = self.stack.calls[depth].activation.frame;
        self.stack.need_open_calls(self.stack.calls[depth].step_began);
        let mut running = Running::new(work, id, Some(depth), root);
        running.is_spawned = from.is_some();
        if self.sums.has_timeline() {
            running.details().from = from;
        }
        self.stack.works.push(running);
    }
}
