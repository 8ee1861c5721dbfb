//! The innermost ordinary calls, for as long as nothing but other such calls has happened in them.
//!
//! Most calls end within microseconds, and never leave the CPU. They need less state than the stack's, so
//! they are kept apart, above it. Any other event first moves them onto the stack.

use yrs_model::{FunctionId, NONE};
use yrs_system::clock::{PackedStamp, Stamp};

use super::Stack;
use crate::event::BufferedEvent;
use crate::sums::{Sums, Tree};
use crate::{Activation, EventKind, NodeId};

/// A power of two, so that an index needs no bounds check.
const SLOTS: usize = 32;

#[derive(Clone, Copy, Default)]
struct BriefCall {
    activation: Activation,
    since: PackedStamp,
    in_callees: PackedStamp,
}

#[derive(Default)]
#[repr(C)]
pub struct BriefCalls {
    /// The number of calls, and the index of the innermost.
    depth: usize,
    /// The innermost call's node. Each other call's is the parent of the next.
    node: NodeId,
    /// The first stands for the stack's innermost call. Only its `in_callees` is used.
    calls: [BriefCall; SLOTS],
}

impl BriefCalls {
    /// Applies the leading events, for as long as they begin and end brief calls. `now` is the time before the
    /// first, and each costs `price`. Returns their number, and the time of the last.
    #[inline(always)]
    pub fn apply(
        &mut self,
        events: &[BufferedEvent],
        stack: &mut Stack,
        sums: &mut Sums,
        mut now: PackedStamp,
        price: u64,
    ) -> (usize, PackedStamp) {
        if self.depth == 0 {
            self.node = stack.parent_node();
        }
        let mut rest = events;
        loop {
            let left;
            (left, now) = self.apply_known(rest, sums, now, PackedStamp::new(0, price));
            rest = &rest[rest.len() - left..];
            let is_call = |it: &&BufferedEvent| it.is(EventKind::Call) && !self.is_full();
            if !rest
                .first()
                .filter(is_call)
                .is_some_and(|it| self.find_node(it.function(), stack, sums))
            {
                return (events.len() - left, now);
            }
        }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.depth >= SLOTS - 1
    }

    /// As [`Self::apply`], but stops at a call whose node is neither predicted nor cached, and returns the number of
    /// events that are left. This is the profiler's innermost loop. It calls nothing, so that its state stays in
    /// registers.
    #[inline(never)]
    fn apply_known(
        &mut self,
        events: &[BufferedEvent],
        sums: &mut Sums,
        mut latest: PackedStamp,
        price: PackedStamp,
    ) -> (usize, PackedStamp) {
        let (mut depth, mut rest) = (self.depth % SLOTS, events.iter());
        let (least_long, mut walk) =
            (sums.least_long as u32, sums.tree.walk(self.node, sums.partition));
        while let Some(event) = rest.as_slice().first() {
            let now = latest + price + PackedStamp::new(event.gap(), 0);
            if event.is(EventKind::Call) {
                if depth >= SLOTS - 1 || !walk.begin_call(event.function()) {
                    break;
                }
                depth += 1;
                self.calls[depth] = BriefCall {
                    activation: event.at,
                    since: now,
                    in_callees: PackedStamp::default(),
                };
            } else {
                let Some([caller, call]) =
                    self.calls.get_mut(depth.wrapping_sub(1)..).and_then(<[_]>::first_chunk_mut)
                else {
                    break;
                };
                let elapsed = now - call.since;
                let is_brief = event.is(EventKind::Exit)
                    && call.activation == event.at
                    && (elapsed.wall() as u32) < least_long;
                if !is_brief || !walk.end_call(elapsed, elapsed - call.in_callees) {
                    break;
                }
                (depth, caller.in_callees) = (depth - 1, caller.in_callees + elapsed);
            }
            latest = now;
            rest.next();
        }
        (self.depth, self.node) = (depth, walk.node());
        (rest.len(), latest)
    }

    /// Finds or creates the node for a call from the innermost. Gives `false` if [`Self::apply_known`] would still
    /// refuse the call: its node is past the budget, or was already the predicted one.
    #[inline(never)]
    fn find_node(&mut self, function: FunctionId, stack: &mut Stack, sums: &mut Sums) -> bool {
        let (from, to) =
            ((sums.tree.path_of(self.node), self.node), (function.into(), sums.partition));
        let found = sums.tree.look_up(from, to, &mut sums.partitions);
        let place =
            found.unwrap_or_else(|path| stack.create(sums, path, to, (self.node, self.depth)));
        place.overflow == NONE && sums.tree.predict(place.node)
    }

    /// Takes `time` off each of these calls, so that it is booked to the stack's innermost call instead.
    pub fn leave_out(&mut self, time: PackedStamp) {
        for call in &mut self.calls[1..=self.depth] {
            call.since = call.since + time;
        }
    }

    #[inline(always)]
    pub fn has_any_to_move(&self) -> bool {
        self.depth != 0 || self.calls[0].in_callees != PackedStamp::default()
    }

    /// The thread must have been on the CPU from the start of the outermost call until `last`.
    #[inline(always)]
    pub fn move_onto(&mut self, stack: &mut Stack, tree: &Tree, last: Stamp) {
        if self.calls[0].in_callees != PackedStamp::default() {
            stack.add_to_callees(std::mem::take(&mut self.calls[0].in_callees).unpacked());
        }
        let (first, depth) = (stack.calls.len(), std::mem::take(&mut self.depth));
        for call in self.calls[1..=depth].iter().rev() {
            let since = last - (last.packed() - call.since).unpacked();
            stack.push_with_callees(
                tree.place_of(self.node),
                call.activation,
                since,
                call.in_callees.unpacked(),
            );
            self.node = tree.parent(self.node);
        }
        stack.calls[first..].reverse();
    }
}
