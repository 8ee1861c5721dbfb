//! Follows an `await` out through a task's coroutines, and a resumption in through them.
//!
//! The interpreter reports each coroutine in turn. Where the buffer has all of those events, the task is parked or
//! put back as a whole. Otherwise they are applied as single steps.

use yrs_model::NONE;
use yrs_system::clock::Stamp;

use super::Recorder;
use crate::event::BufferedEvent;
use crate::suspensions::ParkedTask;
use crate::work::Waiting;
use crate::{Call, Callee, EventKind};

impl Recorder {
    /// The leading events, if they suspend all of the running task's calls, and the task can be parked.
    #[inline(always)]
    pub(super) fn chain_of_awaits<'a>(
        &self,
        events: &'a [BufferedEvent],
    ) -> Option<&'a [BufferedEvent]> {
        let task = self.stack.running_task().filter(|it| it.away.is_none())?;
        let root = task.depth?;
        let calls =
            self.stack.calls.get(root..).filter(|it| it[0].activation.frame == task.root)?;
        let chain = events.get(..calls.len())?;
        let suspends = |(event, call): (&BufferedEvent, &Call)| {
            event.is_await() && event.at == call.activation
        };
        let is_whole = chain.iter().zip(calls.iter().rev()).all(suspends)
            && chain.iter().skip(1).all(|it| it.follows_at_once())
            && self.suspensions.recursive.is_empty()
            && ParkedTask::is_possible(&self.stack, root, &self.sums);
        is_whole.then_some(chain)
    }

    /// Takes the running task's `count` calls off the stack. See [`Self::chain_of_awaits`].
    #[inline(always)]
    pub(super) fn park_task(&mut self, count: usize, waiting: Waiting, now: Stamp) {
        let (root, id) =
            (self.stack.calls.len() - count, self.stack.running_task().map_or(NONE, |it| it.id));
        self.tasks().suspend_task(root, waiting, now);
        let Self { stack, sums, suspensions, .. } = self;
        let frame = stack.calls[root].activation.frame;
        let task = ParkedTask::leave(
            id,
            root,
            std::mem::take(&mut suspensions.spare_calls),
            stack,
            sums,
            now,
        );
        if let Some(stale) = suspensions.parked_tasks.insert(frame, task) {
            stale.split(sums, |_, it, sums| it.uncount(sums));
        }
    }

    /// If the leading events resume all the calls of a parked task, puts it back on the stack and returns their
    /// number. All resume at the time that the `root` does.
    #[inline(always)]
    pub(super) fn unpark_task(
        &mut self,
        root: Callee,
        events: &[BufferedEvent],
        now: Stamp,
    ) -> Option<usize> {
        let Self { stack, sums, suspensions, .. } = self;
        let task = suspensions.unpark(events.first()?.at.frame)?;
        let resumes = |(event, call): (&BufferedEvent, &Call)| {
            event.is(EventKind::ResumeCoroutine) && event.at == call.activation
        };
        let count = task.calls.len();
        if count > events.len()
            || !events.iter().zip(&task.calls).all(resumes)
            || !events[1..count].iter().all(BufferedEvent::follows_at_once)
            || !task.can_return(root, stack, sums, now)
        {
            suspensions.split(&task, sums);
            return None;
        }
        let depth = stack.calls.len();
        task.put_back(stack, sums, now);
        self.tasks().enter_task_at(task.id, depth, false, now.wall);
        self.suspensions.spare_calls = task.calls;
        Some(count)
    }
}
