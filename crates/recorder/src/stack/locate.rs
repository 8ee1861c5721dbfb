//! Finds the node that a call from the top of the stack is booked to.

use yrs_model::NONE;

use super::Stack;
use crate::sums::{Enclosures, Sums};
use crate::{Callee, NodeId, NodeRef, PartitionId, PathId};

impl Stack {
    #[inline(always)]
    pub fn locate(&mut self, sums: &mut Sums, callee: Callee, partition: PartitionId) -> NodeRef {
        let (node, overflow) = match sums.tree.guess(self.parent_node(), callee, partition) {
            Some(node) => (node, NONE),
            None => self.locate_slow(sums, callee, partition),
        };
        NodeRef { overflow, ..sums.tree.place_of(node) }
    }

    /// Gives the node and the overflow node. A pair comes back in registers, as a whole [`NodeRef`] would not.
    #[inline(never)]
    fn locate_slow(
        &mut self,
        sums: &mut Sums,
        callee: Callee,
        partition: PartitionId,
    ) -> (NodeId, NodeId) {
        let from = self.innermost().map_or((NONE, NONE), |it| (it.place.path, it.place.node));
        if let Some(node) = sums.tree.recall(from.1, callee, partition) {
            return (node, NONE);
        }
        let found = sums.tree.look_up(from, (callee, partition), &mut sums.partitions);
        let place =
            found.unwrap_or_else(|path| self.create(sums, path, (callee, partition), (NONE, 0)));
        (place.node, place.overflow)
    }

    /// Follows up a lookup that has failed. `brief` is the innermost brief call's node, and the number of such calls.
    #[inline(never)]
    pub fn create(
        &mut self,
        sums: &mut Sums,
        path: Option<PathId>,
        (callee, partition): (Callee, PartitionId),
        brief: (NodeId, usize),
    ) -> NodeRef {
        let Sums { tree, partitions, .. } = sums;
        let from = match brief {
            (_, 0) => self.innermost().map_or(NodeRef::ROOT, |it| it.place),
            (node, _) => tree.place_of(node),
        };
        let enclosures = match path {
            Some(path) if !tree.paths[path].is_recursive() => Enclosures::default(),
            _ => {
                let recursion = self.recursion.get_or_insert_default();
                recursion.catch_up(&mut self.calls, brief, tree);
                recursion.around(callee, partition, partitions)
            }
        };
        tree.create(from, path, (callee, partition), enclosures, partitions)
    }
}
