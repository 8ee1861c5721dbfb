//! Follows an `await` out through a task's coroutines, and a resumption in through them.
//!
//! The interpreter reports each coroutine in turn. Where the buffer has all of those events, the task is parked or
//! put back as a whole. Otherwise they are applied as single steps.

use yrs_system::clock::Stamp;

use super::Recorder;
use crate::event::BufferedEvent;
use crate::stack::AwaitKind;
use crate::suspensions::ParkedTask;
use crate::{Call, Callee, EventKind};

/// The leading events of a buffer, one for each of a task's calls.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub events: usize,
    /// From the first event to the last.
    pub duration: u64,
}

impl Chain {
    /// `None` unless the events are of these calls, in order, and each after the first is of the wanted kind and follows at once.
    #[inline(always)]
    fn of<'a>(
        events: &[BufferedEvent],
        mut calls: impl ExactSizeIterator<Item = &'a Call>,
        is_wanted: impl Fn(&BufferedEvent) -> bool,
    ) -> Option<Self> {
        let mut chain = Self { events: calls.len(), duration: 0 };
        let (first, rest) = events.get(..chain.events)?.split_first()?;
        calls.next().filter(|call| call.activation == first.at)?;
        for (event, call) in rest.iter().zip(calls) {
            if !(is_wanted(event) && event.follows_at_once() && event.at == call.activation) {
                return None;
            }
            chain.duration += event.gap();
        }
        Some(chain)
    }
}

impl Recorder {
    /// The first event is an await. Gives the chain that it begins, if that suspends all of the running task's calls,
    /// and the task can be parked.
    #[inline(always)]
    pub(super) fn chain_of_awaits(&self, events: &[BufferedEvent]) -> Option<Chain> {
        let task = self.stack.running_task().filter(|it| it.away.is_none())?;
        let root = task.depth?;
        let calls = self.stack.calls.get(root..)?;
        calls.first().filter(|it| it.activation.frame == task.root)?;
        let chain = Chain::of(events, calls.iter().rev(), BufferedEvent::is_await)?;
        let can_park = self.suspensions.recursive.is_empty()
            && ParkedTask::is_possible(&self.stack, root, &self.sums);
        can_park.then_some(chain)
    }

    /// Takes the running task's calls off the stack. See [`Self::chain_of_awaits`].
    #[inline(always)]
    pub(super) fn park_task(&mut self, chain: Chain, awaited: AwaitKind, now: Stamp) {
        let root = self.stack.calls.len() - chain.events;
        let Some(id) = self.tasks().suspend_task(root, awaited, now) else { return };
        let Self { stack, sums, suspensions, .. } = self;
        let slot = suspensions.parked_tasks.slot(stack.calls[root].activation.frame);
        if let Some(stale) = slot {
            stale.discard(sums);
        }
        let memory = std::mem::take(&mut suspensions.spare_calls);
        *slot = Some(ParkedTask::leave(id, root, memory, stack, sums, now));
    }

    /// The first event resumes the coroutine `root`. If it begins a chain that resumes all the calls of a parked
    /// task, puts that back on the stack. All resume at the time that the root does.
    #[inline(always)]
    pub(super) fn unpark_task(
        &mut self,
        root: Callee,
        events: &[BufferedEvent],
        now: Stamp,
    ) -> Option<Chain> {
        let Self { stack, sums, suspensions, .. } = self;
        let task = suspensions.unpark(events.first()?.at.frame)?;
        let chain = Chain::of(events, task.calls.iter(), |it| it.is(EventKind::ResumeCoroutine));
        if chain.is_none() || !task.can_return(root, stack, sums, now) {
            suspensions.split(task, sums);
            return None;
        }
        let depth = stack.calls.len();
        task.put_back(stack, sums, now);
        suspensions.spare_calls = task.calls;
        self.tasks().enter_task_at(task.id, depth, false, now.wall);
        chain
    }
}
