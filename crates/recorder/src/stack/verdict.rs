//! Judges each call for light mode, which switches off functions whose calls are all tiny.

use yrs_model::FunctionId;
use yrs_system::clock::Stamp;

use super::Stack;
use crate::sums::Sums;
use crate::{Activation, Call, flag};

/// A call or a step that computes for this long is worth seeing every time.
const LONG_NS: u64 = 500_000;
/// No library has more calls than this beneath the function of a thread or a job.
const MOST_RUNNERS: usize = 3;
/// A function that calls itself through more calls than this is judged as if it did not.
const MOST_CALLS_IN_CYCLE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The call computed for this many nanoseconds, not counting the profiler's overhead.
    Tiny(u64),
    /// A function's call or a generator's step has computed for this long, and has done nothing else of note.
    Long(u64),
    /// The call has waited or, being a coroutine's, run long. Or a logical path, a block or a region goes through it.
    Needed,
}

impl Stack {
    /// Marks the functions that are open now, and one that begins now, as needed by light mode. Of the coroutines,
    /// only the innermost is needed: the others just await it.
    #[inline]
    pub(crate) fn need_open_calls(&mut self, wall: u64) {
        // The search stops at a function that was open at the previous mark: its coroutine was marked then.
        let earlier = self.needed_at.replace(wall);
        let is_unmarked = |it: &&mut Call| it.has(flag::AWAITS) || Some(it.step_began) > earlier;
        let mut calls = self.calls.iter_mut().rev().take_while(is_unmarked);
        if let Some(coroutine) = calls.find(|it| it.is_coroutine()) {
            coroutine.flags |= flag::NEEDED;
        }
    }

    /// For a call or a step that is about to end. `None` unless `at` is the innermost call. `yields_future` if it
    /// suspends with a value other than `None`: a bare `None`, as from `sleep(0)`, waits for nothing.
    #[inline]
    pub fn verdict(&self, at: Activation, yields_future: bool, now: Stamp) -> Option<Verdict> {
        let call = self.innermost().filter(|call| call.activation == at)?;
        if call.has(flag::AWAITS) {
            return Some(self.verdict_on_coroutine(call, yields_future, now));
        }
        let began = call.step_began;
        // Time that a reading has already booked is assumed to be CPU time.
        let unbooked = self.local(now) - call.since;
        let booked = call.since.wall - began;
        let cpu = (booked + unbooked.cpu).saturating_sub(unbooked.overhead);
        Some(match cpu {
            _ if self.needed_at >= Some(began) => Verdict::Needed,
            LONG_NS.. => Verdict::Long(cpu),
            _ => Verdict::Tiny(cpu),
        })
    }

    /// A coroutine is judged by its own time, since it is tiny if it only passes on what its callee awaits.
    fn verdict_on_coroutine(&self, call: &Call, yields_future: bool, now: Stamp) -> Verdict {
        let own = self.local(now) - call.since - call.in_callees;
        let cpu = own.cpu.saturating_sub(own.overhead);
        let only_passes_on = self.running_task().is_some_and(|task| {
            task.root != call.activation.frame && (task.away.is_some() || !yields_future)
        });
        let is_needed = call.has(flag::NEEDED) || !only_passes_on || cpu >= LONG_NS;
        if is_needed { Verdict::Needed } else { Verdict::Tiny(cpu) }
    }

    /// Whether the innermost call has itself run a step of a task, as a loop's function for running one handle does.
    pub fn has_stepped_task(&self) -> bool {
        let (depth, ended_at) = self.last_step_of_task;
        depth == self.calls.len() && self.innermost().is_some_and(|it| ended_at >= it.step_began)
    }

    /// Whether the innermost call is inside another of the same code. A long recursion has one close by.
    pub fn is_recursing(&self) -> bool {
        let mut codes = self.calls.iter().rev().map(|it| it.activation.code);
        codes.next().is_some_and(|code| codes.take(MOST_CALLS_IN_CYCLE).any(|it| it == code))
    }

    /// The innermost call's caller.
    pub fn caller(&self, sums: &Sums) -> Option<FunctionId> {
        Some(sums.tree.paths.callee(self.calls.iter().nth_back(1)?.place.path).function)
    }

    /// The innermost call's caller, if that is close enough to the root to be a thread's or job's runner.
    pub fn caller_near_root(&self, sums: &Sums) -> Option<FunctionId> {
        let root = self.works.last().filter(|it| it.is_spawned && !it.work.is_task)?.depth?;
        self.caller(sums).filter(|_| self.calls.len() < root + MOST_RUNNERS + 2)
    }
}
