//! Follows an `await` out through a task's coroutines, and a resumption in through them.
//!
//! The interpreter reports each coroutine in turn. These events are deferred, and after the last the task is
//! parked or put back as a whole. If anything else comes first, they are replayed as single steps.

use yrs_model::NONE;
use yrs_system::clock::{OverheadKind, Stamp};

use super::{Entry, Recorder};
use crate::stack::Stack;
use crate::suspensions::ParkedTask;
use crate::work::Waiting;
use crate::{Activation, Callee};

#[derive(Clone, Copy, Default)]
enum Direction {
    #[default]
    Neither,
    /// The calls are still on the stack. The task's root is at this depth.
    Out(usize, Waiting),
    /// The calls are still in `AwaitChain::task`.
    In,
}

#[derive(Default)]
#[repr(C)]
pub struct AwaitChain {
    direction: Direction,
    /// How many of the calls have had their events.
    passed: usize,
    /// The task that is resuming. Otherwise it is kept only to reuse its memory.
    task: ParkedTask,
}

impl AwaitChain {
    #[inline(always)]
    pub fn is_under_way(&self) -> bool {
        !matches!(self.direction, Direction::Neither)
    }

    /// A call begins to await. Does nothing, and gives `false`, unless it is the innermost of a task that may be
    /// parked. Follow it with [`Self::go_out`].
    #[inline(always)]
    pub fn begin_going_out(
        &mut self,
        at: Activation,
        waiting: Waiting,
        recorder: &mut Recorder,
    ) -> bool {
        let Recorder { stack, sums, suspensions, .. } = recorder;
        let Some(task) = stack.running_task().filter(|it| it.away.is_none()) else { return false };
        let Some(root) = task.depth.filter(|&it| stack.calls[it].activation.frame == task.root)
        else {
            return false;
        };
        if !stack.is_innermost(at) || !suspensions.recursive.is_empty() {
            return false;
        }
        (self.direction, self.passed) = (Direction::Out(root, waiting), 0);
        sums.tree.forget_guess();
        true
    }

    #[inline(always)]
    pub fn is_next_out(&self, at: Activation, stack: &Stack) -> bool {
        matches!(self.direction, Direction::Out(..))
            && stack.calls.iter().nth_back(self.passed).is_some_and(|it| it.activation == at)
    }

    /// The next call has suspended.
    #[inline(always)]
    pub fn go_out(&mut self, recorder: &mut Recorder, now: impl FnOnce() -> Stamp) {
        self.passed += 1;
        if let Direction::Out(root, waiting) = self.direction
            && root + self.passed == recorder.stack.calls.len()
        {
            self.park(root, waiting, recorder, now());
        }
    }

    #[inline(never)]
    fn park(&mut self, root: usize, waiting: Waiting, recorder: &mut Recorder, now: Stamp) {
        if !ParkedTask::is_possible(&recorder.stack, root, &recorder.sums) {
            return self.replay(recorder, now);
        }
        let mark = recorder.sums.meter.begin(OverheadKind::Parking);
        self.direction = Direction::Neither;
        let id = recorder.stack.running_task().map_or(NONE, |it| it.id);
        recorder.tasks().suspend_task(root, waiting, now);
        let Recorder { stack, sums, suspensions, .. } = recorder;
        let frame = stack.calls[root].activation.frame;
        let task = std::mem::take(&mut self.task).leave(id, root, stack, sums, now);
        if let Some(stale) = suspensions.parked_tasks.insert(frame, task) {
            stale.split(sums, |_, it, sums| it.uncount(sums));
        }
        sums.meter.end(OverheadKind::Parking, mark);
    }

    /// A coroutine resumes. Gives `false` unless it is the root of a parked task that can go back on the stack.
    #[inline(always)]
    pub fn begin_going_in(
        &mut self,
        root: (Callee, Activation),
        recorder: &mut Recorder,
        now: Stamp,
    ) -> bool {
        let Recorder { stack, sums, suspensions, .. } = recorder;
        let Some(task) = suspensions.unpark(root.1.frame) else { return false };
        if !task.can_return(root, stack, sums, now) {
            suspensions.split(&task, sums);
            return false;
        }
        (self.direction, self.passed, self.task) = (Direction::In, 0, task);
        sums.tree.forget_guess();
        self.go_in(recorder, || now);
        true
    }

    #[inline(always)]
    pub fn is_next_in(&self, at: Activation) -> bool {
        matches!(self.direction, Direction::In)
            && self.task.calls.get(self.passed).is_some_and(|it| it.activation == at)
    }

    /// The next call has resumed. All do so at the time that the root did.
    #[inline(always)]
    pub fn go_in(&mut self, recorder: &mut Recorder, now: impl FnOnce() -> Stamp) {
        self.passed += 1;
        if self.passed == self.task.calls.len() {
            self.put_back(recorder, now());
        }
    }

    #[inline(never)]
    fn put_back(&mut self, recorder: &mut Recorder, now: Stamp) {
        let mark = recorder.sums.meter.begin(OverheadKind::Unparking);
        self.direction = Direction::Neither;
        self.task.prepare_to_return(&mut recorder.stack, &mut recorder.sums, now);
        recorder.stack.calls.push(self.task.calls[0]);
        recorder.tasks().enter_task(self.task.id, false, now.wall);
        recorder.stack.calls.extend_from_slice(&self.task.calls[1..]);
        recorder.sums.meter.end(OverheadKind::Unparking, mark);
    }

    /// Gives the recorder the events that have been deferred. `now` is the time of the last.
    #[cold]
    pub fn replay(&mut self, recorder: &mut Recorder, now: Stamp) {
        match std::mem::take(&mut self.direction) {
            Direction::Neither => {}
            Direction::Out(_, waiting) => {
                for _ in 0..self.passed {
                    let Some(at) = recorder.innermost() else { break };
                    recorder.suspend(at, Some(waiting), now);
                }
            }
            Direction::In => {
                recorder.suspensions.split(&self.task, &mut recorder.sums);
                for call in &self.task.calls[..self.passed] {
                    let callee = recorder.sums.tree.paths.callee(call.place.path);
                    let callee = Callee { logical: NONE, ..callee };
                    recorder.step(callee, call.activation, true, Entry::Resumed, now);
                }
            }
        }
    }
}
