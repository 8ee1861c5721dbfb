//! Finds the node that a call from the top of the stack is booked to.

use yrs_model::NONE;

use super::Stack;
use crate::sums::{Enclosures, Sums};
use crate::{Callee, NodeRef, PartitionId, PathId};

impl Stack {
    #[inline(always)]
    pub fn locate(&mut self, sums: &mut Sums, callee: Callee, partition: PartitionId) -> NodeRef {
        match sums.tree.guess(self.parent_node(), callee, partition) {
            Some(node) => sums.tree.place_of(node),
            None => self.locate_slow(sums, callee, partition),
        }
    }

    #[inline(never)]
    fn locate_slow(&mut self, sums: &mut Sums, callee: Callee, partition: PartitionId) -> NodeRef {
        let from = self.innermost().map_or((NONE, NONE), |it| (it.place.path, it.place.node));
        if let Some(node) = sums.tree.recall(from.1, callee, partition) {
            return sums.tree.place_of(node);
        }
        let found = sums.tree.look_up(from, (callee, partition), &mut sums.partitions);
        found.unwrap_or_else(|path| self.create(sums, path, callee, partition))
    }

    /// Follows up a lookup that has failed.
    #[inline(never)]
    pub fn create(
        &mut self,
        sums: &mut Sums,
        path: Option<PathId>,
        callee: Callee,
        partition: PartitionId,
    ) -> NodeRef {
        let Sums { tree, partitions, meter, .. } = sums;
        let mark = meter.mark();
        let from = self.calls.len().checked_sub(1).map_or(NodeRef::ROOT, |top| self.place(top));
        let enclosures = match path {
            Some(path) if !tree.paths[path].is_recursive() => Enclosures::default(),
            _ => {
                let recursion = self.recursion.get_or_insert_default();
                recursion.enclosures(&mut self.calls, (callee, partition), tree, partitions)
            }
        };
        let place = tree.create(from, path, (callee, partition), enclosures, partitions);
        meter.charge_from(mark);
        place
    }
}
