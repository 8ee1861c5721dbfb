//! Work that is started in one place and runs in another: where it begins, suspends and ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{ContextId, FunctionId, LEAST_LONG_NS, NONE, Role, Scope, TimeKind};
use yrs_system::clock::Stamp;
use yrs_system::memory::prefetch;

use super::TaskTracker;
use crate::stack::{Announced, Awaited, Running, Stack, WorkId};
use crate::work::{Activity, Demand, Kind, LogicalPathId, Spawn, Wake, Waker, Work, WorkWait};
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
        Spawn { starter, starting_work, kind, from, is_tagged, stands_for_thread: false, children }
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
        flags: u8,
        now: Stamp,
    ) {
        let root = self.sums.shared.logical_paths.child(spawn.starter, callee.site, true);
        let callee =
            Callee { logical: if root.id == spawn.starter { NONE } else { root.id }, ..callee };
        let place = self.stack.locate(self.sums, callee, self.sums.partition);
        self.sums.tree.count_call_in_steps(place);
        self.stack.push_step(place, at, flags, 0, now);
        let (from, kind) = (Some(spawn.from), spawn.kind);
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
            Kind::Greenlet => running.details().resumed_at = now.wall,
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
    fn begin_work(&mut self, work: Work, depth: usize, from: Option<(ContextId, u64)>) {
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
                let waker = if is_thrown { Some(&Waker::Cancelled) } else { None };
                if !running.is_spawned && !is_thrown && self.stack.running_task().is_some() {
                    return self.resume_under_older_calls(running, depth, now);
                }
                self.end_wait(&mut running, self.sums.partition, waker, now);
                running.depth = Some(depth);
                self.stack.works.push(running);
            }
            other => {
                if let Some(running) = other {
                    self.tasks.suspended.insert(task as usize, running);
                }
                if self.stack.running_task().is_none() {
                    let mut work = Work::new(Kind::Task, Scope::Unawaited, now);
                    if std::mem::take(&mut self.tasks.is_next_task_a_block) {
                        work.enter_block(
                            &mut self.sink(self.sums.partition),
                            NONE,
                            Labels::default(),
                            now,
                        );
                    }
                    self.begin_work(work, depth, None);
                }
            }
        }
    }

    /// Where recording began inside a task, the task's outer coroutines are first seen as they resume the inner ones, and
    /// have just been taken for a new task. The two are one, and that is the thread's main line of work.
    #[cold]
    fn resume_under_older_calls(&mut self, mut running: Box<Running>, depth: usize, now: u64) {
        let outer = self.stack.works.pop_if(|it| !it.is_spawned && it.work.is_blank());
        let resumed = outer.as_ref().map_or(now, |it| it.work.identity.began);
        if outer.is_some() && !self.sums.current().labels.is_any() {
            running.work.stand_for_thread();
        }
        self.end_wait(&mut running, self.sums.partition, None, resumed);
        running.depth = Some(depth);
        if let Some(outer) = outer {
            (running.depth, running.root) = (outer.depth, outer.root);
        }
        self.stack.works.push(running);
    }

    /// All the running task's calls, of which the outermost is its root at depth `root`, begin to await at once.
    /// Returns the task's id.
    #[inline(always)]
    pub(crate) fn suspend_task(
        &mut self,
        root: usize,
        awaited: Awaited,
        now: Stamp,
    ) -> Option<WorkId> {
        let began = self.stack.calls[root].step_began;
        if now.wall - began >= self.sums.least_long {
            self.note_long_step(root, now.wall);
        }
        let mut running = self.stack.works.pop()?;
        let id = running.id;
        self.note_wait(&mut running, awaited, (root.wrapping_sub(1), 0), now.wall);
        self.end_step(&mut running, root, now.wall);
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
            self.end_step(&mut running, depth, now.wall);
        } else if running.work.identity.kind == Kind::Greenlet {
            let began = running.details().resumed_at;
            self.book_stall(&mut running, began, now.wall);
        }
        let is_step_over =
            is_root && running.work.is_task && (running.away.is_some() || running.is_spawned);
        if running.away.is_some() || !is_root {
            self.tasks.suspended.insert(running.id as usize, running);
        } else {
            if let Some(outer) = running.details.as_ref().and_then(|it| it.outer_job_root) {
                self.tasks.job_root = outer;
            }
            if let Some(wake) = self.end_work(&mut running, depth + 1, now.wall)
                && running.work.identity.kind == Kind::Job
            {
                self.follow_inline_work(wake, depth, now.wall);
            }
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

    /// A step of the task whose outermost call on the stack is at `depth` is about to end.
    #[inline(always)]
    fn end_step(&mut self, running: &mut Running, depth: usize, now: u64) {
        if running.step.is_some() {
            self.end_long_step(running, depth, now);
        }
    }

    #[inline(never)]
    fn end_long_step(&mut self, running: &mut Running, depth: usize, now: u64) {
        let began = self.stack.calls[depth].step_began;
        self.book_stall(running, began, now);
        // A task that runs inside another was started eagerly, so its starter has been waiting for it.
        if self.stack.running_task().is_some() {
            self.with_work(|_, outer| outer.step.get_or_insert_default().note_other(began, now));
            let demand = Demand::since(began);
            if let Some(wake) = self.wake_of(running, demand, &[], now) {
                self.follow_inline_work(wake, depth, now);
            }
        }
    }

    /// Other work has run on this stack from `depth` up, and is about to leave it. That was a wait for the work beneath.
    fn follow_inline_work(&mut self, wake: Arc<Wake>, depth: usize, now: u64) {
        let from = self.stack.calls[depth].step_began;
        let Some(caller) = depth.checked_sub(1).filter(|_| now - from >= LEAST_LONG_NS) else {
            return;
        };
        self.with_work(|tracker, outer| {
            let place = tracker.logical_path_at(caller);
            if outer.work.is_task || !place.is_in_loop {
                let line = tracker.noted_line(caller, place).into();
                let wait =
                    WorkWait { place, line, from, until: now, deadline: None, is_awaiting: false };
                let (stalls, sink) = &mut tracker.stalls_and_sink(tracker.sums.partition);
                outer.work.spend_waiting(sink, stalls, wait, Some(&Waker::Work(wake)));
            }
        });
    }

    /// Ends the work, whose calls are those below depth `above`, and wakes whoever awaits it.
    fn end_work(&mut self, running: &mut Running, above: usize, now: u64) -> Option<Arc<Wake>> {
        self.cut(running, above, now);
        self.end_unfinished_wait(running);
        let wake = running.work.end(&mut self.sink(self.sums.partition), now)?;
        if running.work.is_task {
            self.note_completed(running.root, Waker::Work(wake.clone()));
        } else if wake.work.kind == Kind::Job {
            self.tasks.last_job = Some((wake.clone(), self.sums.current().labels.clone()));
        }
        Some(wake)
    }

    /// The running stack is about to be parked, for one that is `known` or new. Returns the waker of that one's wait, if
    /// this is a task's helper.
    pub(crate) fn park_stack(&mut self, is_known: bool, now: u64) -> Option<Waker> {
        if self.stack.calls.is_empty() {
            return None;
        }
        let is_task = self.stack.running_task().is_some();
        if is_task && !is_known {
            self.tasks.expected = Some(self.spawn(Kind::Helper, now));
        }
        let next = self.stack.next_out(now);
        self.with_work(|tracker, running| {
            let (kind, since) = (running.work.identity.kind, running.details().resumed_at);
            if kind == Kind::Greenlet {
                tracker.end_greenlet_step(running, now);
            }
            let demand = Demand::since(since);
            let wake = (kind == Kind::Helper).then(|| tracker.wake_of(running, demand, &[], now));
            let place = tracker.innermost_path();
            if is_task {
                let (role, line) = (Some(Role::Join), tracker.present_line(place));
                let wait =
                    Announced { interest: None, role, is_for_lock: false, line, deadline: None };
                running.details().announced = Some(wait);
            }
            tracker.note_wait(running, Awaited::Other, next, now);
            wake.flatten().map(Waker::Work)
        })
    }

    /// The running stack's greenlet has just been switched back in.
    pub(crate) fn unpark_stack(&mut self, waker: Option<Waker>, now: u64) {
        if let Some(mut running) = self.stack.works.pop() {
            let partition = running.away.map_or(self.sums.partition, |away| away.partition);
            self.end_wait(&mut running, partition, waker.as_ref(), now);
            if !running.work.is_task {
                running.details().resumed_at = now;
            }
            self.stack.works.push(running);
        }
    }

    /// A pool's job is about to give its result, which may wake its starter before the call returns.
    pub fn end_job(&mut self, now: u64) {
        self.with_work(|tracker, running| {
            if running.depth.is_some() && !running.work.is_task {
                let wake = tracker.end_work(running, tracker.stack.calls.len(), now);
                running.details().ending = wake.or(running.details().ending.take());
            }
        });
    }
}
