//! Whole stacks: switching between greenlets, pausing, and ending calls out of turn.

use yrs_model::FunctionId;
use yrs_system::clock::Stamp;

use super::calls::Recorder;
use crate::stack::call::{Activation, Call, Ending, flag};
use crate::stack::open_calls::{Parked, Stack};
use crate::suspensions::suspension::Suspension;
use crate::work::Waiting;

/// A call that has been taken off the stack in order to end one below it.
pub(crate) struct Lifted {
    pub activation: Activation,
    so_far: Suspension,
}

impl Recorder {
    /// Empties the stack from `depth` up. The calls that `goes_on` picks, by depth, are given back
    /// outermost first. The others have ended.
    pub(crate) fn lift(
        &mut self,
        depth: usize,
        now: Stamp,
        goes_on: impl Fn(usize, &Call) -> bool,
    ) -> Vec<Lifted> {
        let mut lifted = Vec::new();
        for at in (depth..self.stack.calls.len()).rev() {
            let call = self.stack.calls[at];
            if goes_on(at, &call) {
                let so_far = Suspension::of(&call, self.stack.extra(at), false, now.wall);
                lifted.push(Lifted { activation: call.activation, so_far });
                self.pop(now, Ending::Step);
            } else {
                self.pop(now, Ending::Call);
            }
        }
        lifted.reverse();
        lifted
    }

    /// Pushes a lifted call on whatever is now innermost, without counting it again.
    pub(crate) fn put_back(&mut self, lifted: &Lifted, now: Stamp) {
        let Suspension { place, flags, progress, .. } = lifted.so_far;
        let place = self.place(self.tree.paths[place.path].callee(), self.tree[place.node].strand);
        self.stack.push_step(place, lifted.activation, flags, progress.elapsed, now);
    }

    /// After a lapse in events: ends the calls above the innermost that is still running.
    /// Says whether there were any.
    pub fn prune(&mut self, is_running: impl Fn(Activation) -> bool, now: Stamp) -> bool {
        let calls = &self.stack.calls;
        let running = calls.iter().rposition(|it| is_running(it.activation)).map_or(0, |at| at + 1);
        let alive = running + calls[running..].iter().take_while(|it| it.has(flag::REGION)).count();
        let has_ended = calls.len() > alive;
        self.lift(alive, now, |_, _| false);
        self.stack.muted_by = None;
        has_ended
    }

    /// Ends the open calls, on every stack, whose exits will no longer be reported. Regions stay.
    pub fn end_unreported(
        &mut self,
        is_unreported: impl Fn(Activation, FunctionId) -> bool,
        now: Stamp,
    ) {
        let end_on_running_stack = |recorder: &mut Self, now| {
            let ends = |call: &Call| {
                !call.has(flag::REGION)
                    && is_unreported(call.activation, recorder.tree.paths[call.path].function)
            };
            let ending: Vec<bool> = recorder.stack.calls.iter().map(ends).collect();
            let Some(depth) = ending.iter().position(|&ends| ends) else { return };
            let lifted = recorder.lift(depth, now, |at, _| !ending[at]);
            lifted.iter().for_each(|call| recorder.put_back(call, now));
        };
        end_on_running_stack(self, now);
        let mut parked = std::mem::take(&mut self.parked);
        for parked in parked.values_mut() {
            parked.book_wait(&mut self.strands, now.wall);
            let Parked { stack, left_at, .. } = parked;
            std::mem::swap(&mut self.stack, stack);
            end_on_running_stack(self, Stamp { wall: now.wall, ..*left_at });
            std::mem::swap(&mut self.stack, stack);
        }
        self.parked = parked;
    }

    /// Stacks are about to be told apart in another way, so the parked ones will not be found again.
    pub fn discard_parked_stacks(&mut self, now: Stamp) {
        self.settle(None, now);
        self.parked.clear();
        self.parked_by_frame.clear();
        self.strands.iter_mut().for_each(|strand| strand.parked = 0);
    }

    pub fn stack_id(&mut self) -> &mut u64 {
        &mut self.stack_id
    }

    /// Parks the running stack and takes up stack `id`. With `is_context`, the stack being left
    /// is a context of its own, which waits until it is taken up again.
    pub fn switch_stack(&mut self, id: u64, is_context: bool, now: Stamp) {
        self.need_open_calls(now.wall);
        let next = match self.unpark(id) {
            Some(mut parked) => {
                parked.book_wait(&mut self.strands, now.wall);
                parked.stack.lag += Stamp { wall: 0, ..now - parked.left_at };
                parked.stack
            }
            None => {
                let mut stack = Stack::default();
                stack.lane = if is_context { 0 } else { self.next_work() };
                stack
            }
        };
        if let Some(top) = self.innermost() {
            self.send_away(Waiting::IfPrompt, now.wall);
            self.parked_by_frame.insert(top.frame, self.stack_id);
        }
        let stack = std::mem::replace(&mut self.stack, next);
        let id = std::mem::replace(&mut self.stack_id, id);
        if let Some(mut running) = self.stack.works.pop() {
            let strand = running.away.map_or(self.strand, |away| away.strand);
            self.spend_away(&mut running, strand, now.wall);
            running.away = None;
            self.stack.works.push(running);
        }
        if is_context || !stack.calls.is_empty() || stack.muted_by.is_some() {
            let (strand, since) = (self.strand, now.wall);
            self.strands[strand].parked += 1;
            self.parked.insert(id, Parked { stack, left_at: now, strand, since, is_context });
        }
    }

    /// Forgets a parked stack that will not run again.
    pub fn discard_stack(&mut self, id: u64) {
        self.unpark(id);
    }

    fn unpark(&mut self, id: u64) -> Option<Parked> {
        let parked = self.parked.remove(&id)?;
        self.strands[parked.strand].parked -= 1;
        parked.stack.innermost().map(|top| self.parked_by_frame.remove(&top.activation.frame));
        Some(parked)
    }

    pub fn resume(&mut self, now: Stamp) {
        self.booked_until = Some(now);
        self.resumed_at = now.wall;
        self.explainer.iter_mut().for_each(|explainer| explainer.start_again());
        self.count_switches(1);
    }

    /// Books everything up to `now` and lets go of the open calls, whose exits may be missed.
    pub fn pause(&mut self, now: Stamp) {
        if self.is_paused() {
            return;
        }
        self.settle(None, now);
        self.settle_works(true, now.wall);
        (self.expected, self.unbegun, self.tasks, self.parked_by_frame) = Default::default();
        (self.is_next_task_a_block, self.has_new_context) = (false, false);
        let parked = std::mem::take(&mut self.parked).into_values().map(|parked| parked.stack);
        for stack in parked.chain([std::mem::take(&mut self.stack)]) {
            // A step that is cut short must not be taken for a new call later.
            for (depth, call) in
                stack.calls.iter().enumerate().filter(|it| it.1.has(flag::RESUMABLE))
            {
                let suspension = Suspension::of(call, stack.extra(depth), false, now.wall);
                self.suspended.insert(call.activation.frame, suspension);
            }
        }
        self.held_regions.clear();
        self.suspended.values_mut().for_each(|suspension| suspension.paused = true);
        self.strands.iter_mut().for_each(|strand| (strand.awaiting, strand.parked) = (0, 0));
        self.booked_until = None;
    }
}
