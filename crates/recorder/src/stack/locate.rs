//! Finds the node that a call from the top of the stack is booked to.

use yrs_model::NONE;

use super::open_calls::Stack;
use crate::call::{Callee, PathId, Place, StrandId};
use crate::sums::{Enclosures, Key, Sums};

impl Stack {
    #[inline(always)]
    pub fn locate(&mut self, sums: &mut Sums, callee: Callee, strand: StrandId) -> Place {
        match sums.tree.guess(self.parent_node(), callee, strand) {
            Some(place) => place,
            None => self.locate_unguessed(sums, callee, strand),
        }
    }

    #[inline(never)]
    fn locate_unguessed(&mut self, sums: &mut Sums, callee: Callee, strand: StrandId) -> Place {
        self.look_up(sums, callee, strand)
    }

    /// As [`Self::locate`], for a caller whose guess has failed.
    #[inline(always)]
    pub fn look_up(&mut self, sums: &mut Sums, callee: Callee, strand: StrandId) -> Place {
        let (from, parent) = self.innermost().map_or((NONE, NONE), |it| (it.path, it.node));
        let path = sums.tree.paths.follow(from, callee);
        if let Some(path) = path {
            let key = Key { path, parent, strand };
            if let Some(node) = sums.tree.find(key) {
                return Place { path, node, overflow: NONE };
            }
            if let Some(node) = sums.tree.create_plain(key, &mut sums.strands) {
                return Place { path, node, overflow: NONE };
            }
        }
        self.create(sums, path, callee, strand)
    }

    #[inline(never)]
    fn create(
        &mut self,
        sums: &mut Sums,
        path: Option<PathId>,
        callee: Callee,
        strand: StrandId,
    ) -> Place {
        let Sums { tree, strands, meter, .. } = sums;
        let mark = meter.mark();
        let from = self.calls.len().checked_sub(1).map_or(Place::ROOT, |top| self.place(top));
        let enclosures = match path {
            Some(path) if !tree.paths[path].is_recursive => Enclosures::default(),
            _ => {
                let mirror = self.mirror.get_or_insert_default();
                mirror.enclosures(&mut self.calls, (callee, strand), tree, strands)
            }
        };
        let place = tree.create(from, path, (callee, strand), enclosures, strands);
        meter.charge_from(mark);
        place
    }
}
