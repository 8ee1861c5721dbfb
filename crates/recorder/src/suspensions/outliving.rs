//! A recursive coroutine's awaiting is covered by the outer call's only if that awaits along with
//! it. One that was started eagerly is left behind instead, and its awaiting must count.
//!
//! Which it is shows only at the next event, so such suspensions are held as a *chain* until then.

use super::suspension::{Chain, Suspension};
use crate::recorder::calls::Recorder;
use crate::stack::call::{Activation, PathId, Place};
use crate::sums::tree::Tree;

impl Recorder {
    fn next_in_chain(&self) -> Option<(Activation, u64)> {
        self.stack.innermost().map(|call| (call.activation, call.in_callees.wall))
    }

    #[inline(always)]
    pub(crate) fn has_chain(&self) -> bool {
        !self.chain.frames.is_empty()
    }

    pub(crate) fn may_chain_go_on(&self) -> bool {
        self.has_chain() && self.chain.next.is_some() && self.chain.next == self.next_in_chain()
    }

    /// The frame has just begun to await.
    #[cold]
    pub(crate) fn add_to_chain(&mut self, frame: usize) {
        self.chain.frames.push(frame);
        self.keep_chain_going();
    }

    pub(crate) fn keep_chain_going(&mut self) {
        self.chain.next = self.next_in_chain();
    }

    /// Has each call in the chain book its awaiting as surrounded only by the others in it.
    #[cold]
    pub(crate) fn end_chain(&mut self) {
        let Self { chain, suspended, held_regions, tree, strands, .. } = self;
        let Chain { frames, mirror: outer, .. } = chain;
        // Only calls of a nested call's function can surround it. A bit stands for many functions.
        let bit = |path: PathId, tree: &Tree| 1_u64 << (tree.paths[path].function % 64);
        let regions = |frame| held_regions.get(frame).into_iter().flatten();
        let all =
            frames.iter().flat_map(|frame| suspended.get(*frame).into_iter().chain(regions(frame)));
        let nested = all
            .filter(|it| tree.is_nested(it.place.node))
            .fold(0, |bits, it| bits | bit(it.place.path, tree));
        let mut is_first = true;
        let mut place_anew = |suspension: &mut Suspension| {
            let Place { path, node, .. } = suspension.place;
            let (callee, strand) = (tree.paths[path].callee(), tree[node].strand);
            if std::mem::take(&mut is_first) {
                outer.begin_again(tree.paths.calling_function(path));
            }
            if tree.is_nested(node) {
                suspension.place.node =
                    tree.twin(node, outer.around(callee, strand, strands), strands);
                suspension.has_moved |= suspension.place.node != node;
            }
            match nested & bit(path, tree) {
                0 => outer.push_unindexed(callee, strand),
                _ => outer.push(callee, strand),
            }
        };
        for frame in frames.drain(..).rev() {
            suspended.get_mut(frame).into_iter().for_each(&mut place_anew);
            if !held_regions.is_empty() {
                held_regions.get_mut(&frame).into_iter().flatten().rev().for_each(&mut place_anew);
            }
        }
    }
}
