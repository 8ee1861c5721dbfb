//! Follows brief calls through nodes that exist, and books them.

use yrs_model::FunctionId;
use yrs_system::clock::PackedStamp;

use super::Tree;
use crate::sums::node::Origin;
use crate::{NodeId, PartitionId};

/// Borrows the tree, and has its own copy of the prediction, which the compiler can keep in registers.
pub struct Walk<'a> {
    tree: &'a mut Tree,
    /// The innermost call's.
    node: NodeId,
    partition: PartitionId,
    guessed: NodeId,
    last_visit: u32,
}

impl Tree {
    #[inline(always)]
    pub fn walk(&mut self, node: NodeId, partition: PartitionId) -> Walk<'_> {
        Walk { node, partition, guessed: self.guessed, last_visit: self.last_visit, tree: self }
    }
}

impl Walk<'_> {
    #[inline(always)]
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Counts a call. Does nothing, and gives `false`, if its node is neither predicted nor cached.
    #[inline(always)]
    pub fn begin_call(&mut self, site: FunctionId) -> bool {
        let origin = Origin { parent: self.node, partition: self.partition, site };
        self.begin_if_right(self.guessed, origin) || {
            let (id, visit) = (self.tree.cache.get(origin), self.last_visit as usize);
            let is_right = self.begin_if_right(id, origin);
            if let Some(visited) = self.tree.nodes.get_mut(visit / 2).filter(|_| is_right) {
                visited.guesses[visit % 2] = id;
            }
            is_right
        }
    }

    #[inline(always)]
    fn begin_if_right(&mut self, id: NodeId, origin: Origin) -> bool {
        let node = self.tree.nodes.get_mut(id as usize);
        let Some(node) = node.filter(|it| it.origin() == origin) else { return false };
        // The count cannot overflow: each call takes a nanosecond or more, and a full time is spilled with its count.
        node.calls += 1;
        (self.node, self.guessed, self.last_visit) = (id, node.guesses[0], 2 * id);
        true
    }

    /// As [`Tree::end_short_call`]. Does nothing, and gives `false`, if the node's sums are too full.
    #[inline(always)]
    pub fn end_call(&mut self, total: PackedStamp, own: PackedStamp) -> bool {
        let Some(node) = self.tree.nodes.get_mut(self.node as usize) else { return false };
        // The own time is a part of the total, so only the total need be checked.
        let sum = node.times[0] + total;
        if PackedStamp::is_any_full([sum, sum]) {
            return false;
        }
        node.times = [sum, node.times[1] + own];
        node.max_call = node.max_call.max(total.wall() as u16);
        (self.guessed, self.last_visit) = (node.guesses[1], 2 * self.node + 1);
        self.node = node.parent;
        #[cfg(test)]
        self.tree.finished_calls.push((self.tree.paths.callee(node.path).function, total.wall()));
        true
    }
}

impl Drop for Walk<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.tree.guessed, self.tree.last_visit) = (self.guessed, self.last_visit);
    }
}
