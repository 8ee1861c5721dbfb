//! The innermost ordinary calls, for as long as nothing but other such calls has happened in them.
//!
//! Most calls end within microseconds, and never leave the CPU. They need less state than the stack's, so
//! they are kept apart, above it. Any other event first moves them onto the stack.

use yrs_system::clock::{OverheadKind, PackedStamp, Stamp};

use super::Stack;
use crate::sums::{Sums, Tree};
use crate::{Activation, NodeId};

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
    /// The node of the innermost call, be it here or on the stack.
    #[inline(always)]
    pub fn parent_node(&self, stack: &Stack) -> NodeId {
        if self.depth == 0 { stack.parent_node() } else { self.node }
    }

    /// The innermost call's node, and the number of calls.
    #[inline(always)]
    pub fn innermost_and_count(&self) -> (NodeId, usize) {
        (self.node, self.depth)
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.depth >= SLOTS - 1
    }

    /// The node's parent must be [`Self::parent_node`].
    #[inline(always)]
    pub fn push(&mut self, node: NodeId, activation: Activation, since: PackedStamp) {
        (self.depth, self.node) = (self.depth + 1, node);
        let in_callees = PackedStamp::default();
        self.calls[self.depth % SLOTS] = BriefCall { activation, since, in_callees };
    }

    /// When the call began, if it is the innermost.
    #[inline(always)]
    pub fn began(&self, activation: Activation) -> Option<PackedStamp> {
        let call = &self.calls[self.depth % SLOTS];
        (self.depth != 0 && call.activation == activation).then_some(call.since)
    }

    /// Ends the innermost call, which must have been short.
    #[inline(always)]
    pub fn pop(&mut self, elapsed: PackedStamp, tree: &mut Tree) {
        let own = elapsed - self.calls[self.depth % SLOTS].in_callees;
        self.depth -= 1;
        let caller = &mut self.calls[self.depth % SLOTS];
        caller.in_callees = caller.in_callees + elapsed;
        self.node = tree.end_short_call(self.node, [elapsed, own]);
    }

    /// The thread must have been on the CPU from the start of the outermost call until `last`.
    #[inline(always)]
    pub fn move_onto(&mut self, stack: &mut Stack, sums: &mut Sums, last: impl FnOnce() -> Stamp) {
        if self.calls[0].in_callees != PackedStamp::default() {
            stack.add_to_callees(std::mem::take(&mut self.calls[0].in_callees).unpacked());
        }
        if self.depth != 0 {
            self.move_calls(stack, sums, last());
        }
    }

    #[inline(never)]
    fn move_calls(&mut self, stack: &mut Stack, Sums { tree, meter, .. }: &mut Sums, last: Stamp) {
        let mark = meter.begin(OverheadKind::Moving);
        let (first, depth) = (stack.calls.len(), std::mem::take(&mut self.depth));
        for call in self.calls[1..=depth].iter().rev() {
            let since = last - (last.packed() - call.since).unpacked();
            stack.push(tree.place_of(self.node), call.activation, since);
            stack.add_to_callees(call.in_callees.unpacked());
            self.node = tree.parent(self.node);
        }
        stack.calls[first..].reverse();
        meter.end(OverheadKind::Moving, mark);
    }
}
