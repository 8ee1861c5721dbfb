//! What the calls of a function show of whether light mode can do without it.

use yrs_model::FunctionId;
use yrs_system::clock::Stamp;

use super::call::{Activation, flag};
use crate::recorder::calls::Recorder;

/// A call or a step that computes for this long is worth seeing every time.
const LONG_NS: u64 = 500_000;
/// No library has more calls than this beneath the function of a thread or a job.
const MOST_RUNNERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// It computed for this long, without our own cost.
    Brief(u64),
    /// It has waited or run long, or a logical path, a block or a region goes through it.
    Needed,
}

impl Recorder {
    /// The calls that are open now, and one that begins now, will show that they are needed.
    #[inline]
    pub(crate) fn need_open_calls(&mut self, wall: u64) {
        self.needed_at = Some(wall);
    }

    /// For a call or a step that is about to end. `None` unless it is the innermost.
    #[inline]
    pub fn evidence(&self, at: Activation, now: Stamp) -> Option<Evidence> {
        let call = self.stack.innermost().filter(|call| call.activation == at)?;
        let began = self.stack.extra(self.stack.calls.len() - 1).step_began;
        // What a reading has booked already is taken for computing.
        let unbooked = self.stack.local(now) - call.since;
        let booked = call.since.wall - began;
        let cpu = (booked + unbooked.cpu).saturating_sub(unbooked.overhead);
        let is_needed = cpu >= LONG_NS || self.needed_at >= Some(began);
        Some(if is_needed { Evidence::Needed } else { Evidence::Brief(cpu) })
    }

    /// On any stack.
    pub fn has_open_call_of(&self, code: usize) -> bool {
        let stacks = [&self.stack].into_iter().chain(self.parked.values().map(|it| &it.stack));
        let mut calls = stacks.flat_map(|stack| &stack.calls);
        calls.any(|call| call.activation.code == code && !call.has(flag::REGION))
    }

    /// The innermost call's caller, if it is among those through which a thread or a job begins.
    pub fn caller_near_root(&self) -> Option<FunctionId> {
        let root = self.stack.works.last().filter(|it| it.is_spawned && !it.work.is_task)?.depth?;
        let depth = self.stack.calls.len().checked_sub(2).filter(|&it| it < root + MOST_RUNNERS)?;
        Some(self.tree.paths[self.stack.calls[depth].path].function)
    }
}
