//! Work as it comes onto the stack and leaves it: its steps, its parking and its end.

use std::sync::Arc;

use yrs_model::{LEAST_LONG_NS, NONE, Role, Scope};
use yrs_system::clock::Stamp;
use yrs_system::memory::prefetch;

use super::TaskTracker;
use crate::stack::{Announced, AwaitKind, Running, WorkId};
use crate::work::{Demand, Kind, Wake, Waker, Work, WorkWait};
use crate::{Ending, Labels};

impl TaskTracker<'_> {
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
        let outer = self.stack.works.pop_if(|it| !it.is_spawned && it.work.has_only_begun());
        let resumed = outer.as_ref().map_or(now, |it| it.work.identity.began);
        if outer.is_some() && !self.sums.current().labels.is_any() {
            running.work.stand_for_thread();
        }
        self.end_wait(&mut running, self.sums.partition, None, resumed);
        running.depth = Some(depth);
        if let Some(outer) = outer {
            (running.depth, running.root) = (outer.depth, outer.root);
            running.work.take_time_of(&mut self.sink(self.sums.partition), outer.work);
        }
        self.stack.works.push(running);
    }

    /// All the running task's calls, of which the outermost is its root at depth `root`, begin to await at once.
    /// Returns the task's id.
    #[inline(always)]
    pub(crate) fn suspend_task(
        &mut self,
        root: usize,
        awaited: AwaitKind,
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
        self.stack.last_step_of_task = (depth, now.wall);
        if std::mem::take(&mut self.tasks.has_new_context) && self.sums.current().labels.is_any() {
            self.take_labels_of_loop(depth, now);
        }
    }

    /// The same after a plain callback, which is known to have been one only when the next context is entered.
    pub(crate) fn return_from_callback(&mut self, returned: Stamp) {
        let depth = self.stack.calls.len();
        if depth > 0 && self.sums.current().labels.is_any() {
            self.take_labels_of_loop(depth, returned);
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
            self.with_work(|tracker, outer| {
                let open_calls = tracker.stack.calls[..depth].iter().map(|it| it.step_began);
                let step = outer.step.get_or_insert_default();
                step.in_other_tasks.add(began, now - began, open_calls);
            });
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
            // A pool's worker whose loop began before recording did waits for nothing either.
            if !outer.work.is_task
                && !outer.work.is_timed()
                && place.calls_beneath_users().is_none()
            {
                outer.work.covered.fill(from, now);
            } else if outer.work.is_task || !place.is_in_loop {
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
            self.note_completed(running.root, Waker::Work(wake.clone()), now);
        } else if let Some(object) = running.details.as_ref().and_then(|it| it.object) {
            self.note_completed(object, Waker::Work(wake.clone()), now);
            self.tasks.greenlets -=
                usize::from(wake.work.kind == Kind::Greenlet).min(self.tasks.greenlets);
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
            tracker.note_wait(running, AwaitKind::Other, next, now);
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
