//! Finds the node that a call from the top of the stack is booked to.

use yrs_model::NONE;

use super::Stack;
use crate::sums::{Enclosures, Key, Sums};
use crate::{Callee, NodeRef, PartitionId, PathId};

impl Stack {
    #[inline(always)]
    pub fn locate(&mut self, sums: &mut Sums, callee: Callee, partition: PartitionId) -> NodeRef {
        match sums.tree.guess(self.parent_node(), callee, partition) {
            Some(place) => place,
            None => self.locate_slow(sums, callee, partition),
        }
    }

    #[inline(never)]
    fn locate_slow(&mut self, sums: &mut Sums, callee: Callee, partition: PartitionId) -> NodeRef {
        self.look_up(sums, callee, partition)
    }

    /// As [`Self::locate`], for a caller whose guess has failed.
    #[inline(always)]
    pub fn look_up(&mut self, sums: &mut Sums, callee: Callee, partition: PartitionId) -> NodeRef {
        let (from, parent) = self.innermost().map_or((NONE, NONE), |it| (it.path, it.node));
        let path = sums.tree.paths.follow(from, callee);
        if let Some(path) = path {
            let key = Key { path, parent, partition };
            if let Some(node) = sums.tree.find(key) {
                return NodeRef { path, node, overflow: NONE };
            }
            if let Some(node) = sums.tree.create_plain(key, &mut sums.partitions) {
                return NodeRef { path, node, overflow: NONE };
            }
        }
        self.create(sums, path, callee, partition)
    }

    #[inline(never)]
    fn create(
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
            Some(path) if !tree.paths[path].is_recursive => Enclosures::default(),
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
