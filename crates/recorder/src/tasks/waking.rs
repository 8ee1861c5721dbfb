//! Who waits on each future, condition, queue or lock, and who wakes them. Objects are known by their addresses, and a
//! task by that of its root frame.

use std::sync::Arc;

use yrs_model::{LEAST_LONG_NS, Role};

use super::TaskTracker;
use crate::Holder;
use crate::stack::{Announced, Running};
use crate::work::{Callback, Demand, Kind, Wake, Waker, Woken};

const MOST_TAKEN: usize = 8;
/// How much of its history a work leaves with a future that nobody is awaiting directly.
const UNAWAITED_HISTORY_NS: u64 = 60_000_000_000;

/// A wait that the running code is about to begin.
#[derive(Clone, Copy, Default)]
pub struct WaitOn {
    /// `None` for a wait that only a timer ends. Zero stands for the running task itself.
    pub object: Option<usize>,
    /// These add to what the place of the wait says.
    pub role: Option<Role>,
    pub is_for_lock: bool,
    /// In nanoseconds. It counts only if the place is a library's sleep.
    pub delay: Option<u64>,
    /// How many are waiting on the object already, if it tells that.
    pub ahead: Option<usize>,
}

/// How a callback is given to an event loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduling {
    /// On the loop's own thread. There are at most this many library frames between the user's call and this point.
    Soon {
        library_calls: usize,
    },
    FromThread,
    Timer,
}

/// One of the innermost running frames of work that wakes another.
#[derive(Clone, Copy, Default)]
pub struct CallerFrame {
    pub code: usize,
    /// The first few. Zero for none.
    pub arguments: [usize; 3],
    /// `Some` if this is the frame through which asyncio's loop calls a callback.
    pub handle: Option<Handle>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handle {
    Timer,
    /// For a descriptor, or from `call_soon`.
    Other,
}

impl TaskTracker<'_> {
    pub fn wait_on(&mut self, wait: WaitOn, now: u64) {
        self.with_work(|tracker, running| {
            let object = wait.object.map(|it| if it == 0 { running.root } else { it });
            let known = running.announced().and_then(|it| it.interest.as_ref()).zip(object);
            // Each coroutine of a task hands on the future that the innermost has handed out.
            if running.away.is_some() && known.is_some_and(|(it, object)| it.is_in(object)) {
                return;
            }
            let place = tracker.innermost_path();
            running.details.as_mut().map(|it| it.announced.take());
            // A library's thread that is seen from its root, and runs no loop, may be passing results on.
            let is_idle = !running.work.is_task
                && tracker.is_between_jobs(running)
                && (place.is_in_loop
                    || tracker.stack.calls.is_empty()
                    || tracker.logical_path_at(0).role != Role::Runner);
            if running.work.is_silent() || is_idle {
                return;
            }
            let role = wait.role.filter(|_| !place.role.is_wait());
            let is_for_lock = wait.is_for_lock || place.is_lock_wait;
            let since = running.work.history_wanted_since(role.unwrap_or(place.role), now);
            let demand = Demand { since, began: Some(now), is_for_lock };
            let serial = running.work.identity.serial;
            running.details().announced = Some(Announced {
                interest: object
                    .map(|it| tracker.sums.shared.wakeups.wait_on(it, serial, demand, wait.ahead)),
                role,
                is_for_lock,
                line: tracker.present_line(place),
                deadline: wait
                    .delay
                    .filter(|_| role.unwrap_or(place.role) == Role::Timer)
                    .map(|it| now.saturating_add(it)),
            });
        });
    }

    /// A call that might have waited has returned.
    pub fn stop_waiting(&mut self) {
        if let Some(details) = self.stack.works.last_mut().and_then(|it| it.details.as_mut()) {
            details.announced = None;
        }
    }

    /// Whether the work is a loop's or a pool's own, or that of a thread that seems to be one.
    pub(super) fn is_between_jobs(&mut self, running: &Running) -> bool {
        !running.work.is_timed() && self.is_outside_users_code()
    }

    /// Whether the innermost call is in a loop's or a pool's own work, or has none of the user's functions above it.
    fn is_outside_users_code(&mut self) -> bool {
        let place = self.innermost_path();
        place.is_in_loop || place.calls_beneath_users().is_none()
    }

    /// The running code takes a token from a semaphore, with zero for `item`, or an item from a queue.
    pub fn take(&mut self, object: usize, item: usize) {
        self.with_work(|_, running| {
            let taken = &mut running.details().taken;
            // A consumer's earlier items have been freed, and new ones may have their addresses.
            taken.retain(|it| it.0 != object);
            if taken.len() == MOST_TAKEN {
                taken.remove(0);
            }
            taken.push((object, item));
        });
    }

    /// The running code wakes those who wait on an object.
    pub fn wake(&mut self, object: usize, woken: Woken, frames: &[CallerFrame], now: u64) {
        if let Some(demand) = self.sums.shared.wakeups.demand(object, woken)
            && let Some(waker) = self.find_waker(object, demand, frames, now)
        {
            self.sums.shared.wakeups.wake(object, woken, &waker);
        }
    }

    pub fn cancel(&mut self, object: usize) {
        self.sums.shared.wakeups.wake(object, Woken::Next(1), &Waker::Cancelled);
    }

    /// As [`Self::complete`], if a task is ending a wait that is too short to be worth following. Returns whether it is.
    pub fn complete_promptly(&mut self, future: usize, now: u64) -> bool {
        let is_short =
            |it: Demand| !it.is_for_lock && it.began.is_some_and(|at| now < at + LEAST_LONG_NS);
        let is_prompt = self.stack.running_task().is_some()
            && self.sums.shared.wakeups.demand(future, Woken::ALL).is_some_and(is_short);
        if is_prompt {
            self.note_completed(future, Waker::Unfollowed { at: now }, now);
        }
        is_prompt
    }

    /// The running code gives a future its result. A callback may pass that on to another future.
    pub fn complete(&mut self, future: usize, frames: &[CallerFrame], now: u64) {
        let demand = self.demand_for(future, now);
        if let Some(waker) = self.find_waker(future, demand, frames, now) {
            self.note_completed(future, waker, now);
        }
    }

    /// A future that nobody awaits directly may have its result passed on to one that somebody does.
    fn demand_for(&self, future: usize, now: u64) -> Demand {
        let awaited = self.sums.shared.wakeups.demand(future, Woken::ALL);
        awaited.unwrap_or(Demand::since(now.saturating_sub(UNAWAITED_HISTORY_NS)))
    }

    pub(super) fn note_completed(&mut self, object: usize, waker: Waker, now: u64) {
        self.sums.shared.wakeups.wake(object, Woken::ALL, &waker);
        let waiting = self.tasks.suspended.slots() + self.tasks.greenlets;
        self.tasks.completed.add(object, waker, waiting, now);
    }

    /// The running code gives an event loop a callback.
    pub fn schedule(
        &mut self,
        callback: Callback,
        how: Scheduling,
        frames: &[CallerFrame],
        now: u64,
    ) {
        let waker = match how {
            Scheduling::Timer => Some(Waker::Timer),
            // A library's own callbacks pass on what the network has done.
            Scheduling::Soon { library_calls } => {
                let calls = self.innermost_path().calls_beneath_users();
                let is_users = calls.is_some_and(|it| it <= library_calls);
                // The callback may be a future's own `set_result`.
                let find = || self.find_waker(0, self.demand_for(callback.1, now), frames, now);
                is_users.then(find).flatten()
            }
            Scheduling::FromThread => self.with_work(|tracker, running| {
                let last_job = tracker.tasks.last_job.as_ref().map(|it| it.0.clone());
                // A pool's worker reports a job's result once the job has left the stack.
                match last_job.filter(|_| !running.is_spawned && tracker.is_between_jobs(running)) {
                    Some(job) => Some(job),
                    None => tracker.wake_of(running, Demand::since(0), &[], now),
                }
                .map(Waker::Work)
            }),
        };
        if let Some(waker) = waker {
            self.sums.shared.wakeups.schedule(callback, waker);
        }
    }

    /// Whether the running code is a callback of an event loop or of gevent's hub, and so acts for other work.
    fn is_in_callback(&mut self, running: &Running) -> bool {
        let has_loop = self.tasks.has_suspended() || self.stack.is_greenlet && !running.is_spawned;
        match running.work.identity.kind {
            _ if running.work.is_task => running.work.is_silent(),
            Kind::Helper => false,
            _ => has_loop && self.is_outside_users_code(),
        }
    }

    fn find_waker(
        &mut self,
        object: usize,
        demand: Demand,
        frames: &[CallerFrame],
        now: u64,
    ) -> Option<Waker> {
        let by_work = self.with_work(|tracker, running| {
            let is_callback = tracker.is_in_callback(running);
            (!is_callback).then(|| tracker.wake_of(running, demand, frames, now))
        });
        match by_work {
            Some(wake) => wake.map(Waker::Work),
            None => match self.waker_of_callback(object, demand, frames, now)? {
                Waker::Work(wake) if demand.is_for_lock && wake.holder.is_none() => {
                    Some(Waker::Work(self.as_holder(&wake, demand.since)))
                }
                waker => Some(waker),
            },
        }
    }

    /// For work whose lock a callback gives back, as anyio's does for a job. Its thread and its tag are not known.
    fn as_holder(&self, wake: &Wake, since: u64) -> Arc<Wake> {
        let paths = &self.sums.shared.logical_paths;
        let activity = wake.main_activity(since, wake.at);
        let stack_trace = activity.and_then(|it| paths.stack_trace(it.logical, it.line));
        let holder = Some(Arc::new(Holder { stack_trace, ..Holder::default() }));
        Arc::new(Wake { holder, ..wake.clone() })
    }

    /// A callback acts for whoever scheduled it, or for whoever completed the future that it was called with.
    fn waker_of_callback(
        &mut self,
        object: usize,
        demand: Demand,
        frames: &[CallerFrame],
        now: u64,
    ) -> Option<Waker> {
        // Addresses are reused, so what happened before the wait is passed over.
        let began = demand.began.unwrap_or(0);
        let callbacks = frames.iter().map(|it| (it.code, it.arguments[0]));
        let scheduler =
            self.sums.shared.wakeups.scheduler([(0, object)].into_iter().chain(callbacks), began);
        if let Some(((code, _), Waker::Timer)) = scheduler {
            self.tasks.timer_callback = (code, now);
        }
        let arguments = frames.iter().flat_map(|it| it.arguments);
        let arguments = arguments.filter(|&it| it != 0 && it != object);
        scheduler
            .map(|it| it.1)
            .or_else(|| self.tasks.completed.latest(arguments, began).cloned())
            .or_else(|| self.waker_of_unscheduled(frames))
    }

    /// For a callback that nobody was seen to schedule.
    fn waker_of_unscheduled(&mut self, frames: &[CallerFrame]) -> Option<Waker> {
        // gevent's hub does not show which of its callbacks are timers'.
        if !self.tasks.has_suspended() && self.stack.running_task().is_none() {
            return None;
        }
        if frames.iter().any(|it| it.handle == Some(Handle::Timer)) || self.is_in_known_timer() {
            return Some(Waker::Timer);
        }
        // asyncio's `call_soon` is not seen if it is given a context. Libraries' callbacks pass on what the network
        // has done however they come, but the user's do so only if they are registered for a descriptor.
        let Some(handle) = frames.iter().position(|it| it.handle.is_some()) else {
            return Some(Waker::Network);
        };
        let code = frames[..handle].last().map_or(0, |it| it.code);
        let depth = self.stack.calls.iter().rposition(|it| it.activation.code == code);
        let is_users = code == 0
            || depth.is_some_and(|it| self.logical_path_at(it).calls_beneath_users() == Some(0));
        (!is_users || self.sums.shared.wakeups.is_io_callback(code)).then_some(Waker::Network)
    }

    /// A timer is forgotten as its callback first wakes something, but that call may go on to wake more.
    fn is_in_known_timer(&self) -> bool {
        let (code, found_at) = self.tasks.timer_callback;
        self.stack.calls.iter().any(|it| it.activation.code == code && it.step_began <= found_at)
    }

    /// The running work as a waker. `None` if nothing that it does counts.
    pub(super) fn wake_of(
        &mut self,
        running: &mut Running,
        demand: Demand,
        frames: &[CallerFrame],
        now: u64,
    ) -> Option<Arc<Wake>> {
        if running.work.is_silent() {
            return running.details.as_ref()?.ending.clone();
        }
        self.cut(running, self.stack.calls.len(), now);
        let place = self.innermost_path();
        let taken = running.details.as_ref().map_or(&[][..], |it| &it.taken);
        // The user's own function may have a semaphore for an argument too.
        let users = place.calls_beneath_users().and_then(|it| self.stack.calls.iter().nth_back(it));
        let mut in_library =
            frames.iter().take_while(|it| users.is_none_or(|call| call.activation.code != it.code));
        let gives_back = in_library.any(|CallerFrame { arguments: [object, item, _], .. }| {
            taken.iter().any(|it| it.0 == *object && [0, *item].contains(&it.1))
        });
        let holder = (demand.is_for_lock || place.is_lock_release || gives_back).then(|| {
            let line = self.present_line(place);
            self.holder(place.id, line, self.sums.current().labels.clone())
        });
        let wake = running.work.wake(demand.since, holder, now);
        if let Some(began) = demand.began.filter(|_| wake.holder.is_none()) {
            running.work.note_waited_for(began);
        }
        Some(Arc::new(wake))
    }
}
