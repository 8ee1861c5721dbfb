//! Decides whether a recursive coroutine's awaiting is already covered by the outer call's.
//!
//! The time is covered if the outer call awaits along with the inner one. A coroutine that was started
//! eagerly suspends alone, and its awaiting must count. Only the next event tells these cases apart, so such
//! suspensions are held as a chain until then.

use rustc_hash::FxHashMap;
use yrs_model::FunctionId;

use super::Suspension;
use crate::dense_map::DenseMap;
use crate::stack::{RecursionIndex, Stack};
use crate::sums::{Sums, Tree};
use crate::{Activation, NodeRef, PathId};

/// Regions that were open in a frame when it suspended, innermost first.
pub(super) type HeldRegions = FxHashMap<usize, Vec<Suspension>>;

/// Coroutines that have suspended one straight after the other, the first of them inside a recursion.
#[derive(Default)]
pub struct RecursiveAwaits {
    /// The coroutines' frames, innermost first.
    frames: Vec<usize>,
    /// The functions of the chain's recursive calls.
    nested: Vec<FunctionId>,
    /// The call that would suspend next, and its callees' time, which changes if that call does anything else.
    next: Option<(Activation, u64)>,
    /// Kept only to reuse its memory.
    recursion: Option<Box<RecursionIndex>>,
}

fn next_on(stack: &Stack) -> Option<(Activation, u64)> {
    stack.innermost().map(|call| (call.activation, call.in_callees.wall))
}

impl RecursiveAwaits {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether the innermost call has done nothing since the chain's last frame suspended.
    pub fn may_go_on(&self, stack: &Stack) -> bool {
        !self.is_empty() && self.next.is_some() && self.next == next_on(stack)
    }

    /// The frame has just begun to await, from `place`.
    #[inline]
    pub fn add(&mut self, frame: usize, place: NodeRef, stack: &Stack, tree: &Tree) {
        self.frames.push(frame);
        if tree.is_nested(place.node)
            && !self.nested.contains(&tree.paths.callee(place.path).function)
        {
            self.nested.push(tree.paths.callee(place.path).function);
        }
        self.keep_going(stack);
    }

    /// Forgets the chain if no call that encloses one of its calls is still on the stack. They all await together
    /// then, as a whole task's calls do, so none need move. The stack must be the one that their nodes are under, and
    /// there must be no held regions.
    pub fn drop_if_self_contained(&mut self, stack: &Stack, tree: &Tree) {
        if !stack
            .calls
            .iter()
            .any(|it| self.nested.contains(&tree.paths.callee(it.place.path).function))
        {
            self.frames.clear();
            self.nested.clear();
        }
    }

    pub fn keep_going(&mut self, stack: &Stack) {
        self.next = next_on(stack);
    }

    /// Moves each call in the chain to a node whose only enclosing calls are the others in the chain.
    #[cold]
    pub(super) fn end(
        &mut self,
        suspended: &mut DenseMap<Suspension>,
        held_regions: &mut HeldRegions,
        sums: &mut Sums,
    ) {
        self.nested.clear();
        let (Self { frames, recursion, .. }, Sums { tree, partitions, .. }) = (self, sums);
        let outer = recursion.get_or_insert_default();
        // Only calls of a nested call's function can enclose it. `nested` is a 64-bit filter of those.
        let bit = |path: PathId, tree: &Tree| 1_u64 << (tree.paths.callee(path).function % 64);
        let regions = |frame| held_regions.get(&frame).into_iter().flatten();
        let calls = |frame: &usize| suspended.get(*frame).into_iter().chain(regions(*frame));
        let nested = frames.iter().flat_map(calls).filter(|it| tree.is_nested(it.place.node));
        let nested = nested.fold(0, |bits, it| bits | bit(it.place.path, tree));
        let mut is_first = true;
        let mut place_anew = |suspension: &mut Suspension| {
            let NodeRef { path, node, .. } = suspension.place;
            let (callee, partition) = tree.key_of(suspension.place);
            if std::mem::take(&mut is_first) {
                outer.begin_again(tree.paths.calling_function(path));
            }
            if tree.is_nested(node) {
                suspension.place.node =
                    tree.variant(node, outer.around(callee, partition, partitions), partitions);
                suspension.has_moved |= suspension.place.node != node;
            }
            match nested & bit(path, tree) {
                0 => outer.push_unindexed(callee),
                _ => outer.push(callee, partition),
            }
        };
        for frame in frames.drain(..).rev() {
            if let Some(suspension) = suspended.get_mut(frame) {
                place_anew(suspension);
            }
            if !held_regions.is_empty()
                && let Some(regions) = held_regions.get_mut(&frame)
            {
                for region in regions.iter_mut().rev() {
                    place_anew(region);
                }
            }
        }
    }
}
