//! A recursive coroutine's awaiting is covered by the outer call's only if that awaits along with
//! it. One that was started eagerly is left behind instead, and its awaiting must count.
//!
//! Which it is shows only at the next event, so such suspensions are held as a *chain* until then.

use super::call::{Activation, Place};
use super::calls::Recorder;
use super::mirror::Mirror;
use super::suspension::Suspension;

impl Recorder {
    fn next_in_chain(&self) -> Option<(Activation, u64)> {
        self.stack.innermost().map(|call| (call.activation, call.in_callees.wall))
    }

    #[inline(always)]
    pub(super) fn has_chain(&self) -> bool {
        !self.chain.frames.is_empty()
    }

    pub(super) fn may_chain_go_on(&self) -> bool {
        self.has_chain() && self.chain.next.is_some() && self.chain.next == self.next_in_chain()
    }

    /// The frame has just begun to await.
    #[cold]
    pub(super) fn add_to_chain(&mut self, frame: usize) {
        self.chain.frames.push(frame);
        self.keep_chain_going();
    }

    pub(super) fn keep_chain_going(&mut self) {
        self.chain.next = self.next_in_chain();
    }

    /// Has each call in the chain book its awaiting as surrounded only by the others in it.
    #[cold]
    pub(super) fn end_chain(&mut self) {
        let Self { chain, suspended, held_regions, tree, strands, .. } = self;
        let mut outer = None;
        let mut place_anew = |suspension: &mut Suspension| {
            let Place { path, node, .. } = suspension.place;
            let (callee, strand) = (tree.paths[path].callee(), tree[node].strand);
            let first = || Mirror::called_from(tree.paths.calling_function(path));
            let outer = outer.get_or_insert_with(first);
            let enclosures = outer.around(callee, strand, strands);
            outer.push(callee, strand);
            suspension.place.node = tree.twin(node, enclosures, strands);
            suspension.has_moved |= suspension.place.node != node;
        };
        for frame in std::mem::take(&mut chain.frames).into_iter().rev() {
            suspended.get_mut(frame).into_iter().for_each(&mut place_anew);
            held_regions.get_mut(&frame).into_iter().flatten().rev().for_each(&mut place_anew);
        }
    }
}
