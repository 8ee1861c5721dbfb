//! Empties strands, and in time frees what they used.

use rustc_hash::FxHashSet;

use super::call::{Place, StrandId};
use super::calls::Recorder;
use super::marks::next_serial;
use crate::profile::{Figures, NONE};

/// Below this, compacting would cost more than it frees.
const LEAST_WORTH_COMPACTING: usize = 64;

impl Recorder {
    pub fn empty(&mut self, strands: &[StrandId]) {
        for &id in strands {
            let strand = &mut self.strands[id];
            (strand.figures, strand.origin) = (Figures::default(), next_serial());
            strand.lines.values_mut().for_each(|line| line.figures = Figures::default());
            strand.nodes.iter().for_each(|&node| self.tree.empty(node));
            self.emptied += strand.nodes.len() + 1;
        }
        // Compacting visits everything, so it waits until a good part of that can go.
        let size = self.tree.len() + self.strands.len() + self.suspended.len() + self.parked.len();
        if self.emptied > LEAST_WORTH_COMPACTING.max(size / 2) {
            self.compact_nodes();
            self.compact_paths();
        }
    }

    fn compact_nodes(&mut self) {
        self.emptied = 0;
        let mut keep = vec![false; self.tree.len()];
        self.for_each_place(|place| {
            let held = [place.node, place.overflow].into_iter().filter(|&node| node != NONE);
            held.for_each(|node| keep[node as usize] = true);
        });
        let new_ids = self.tree.compact(keep, &mut self.strands);
        let renumbered = |node: u32| new_ids.get(node as usize).copied().unwrap_or(NONE);
        self.for_each_place(|it| {
            (it.node, it.overflow) = (renumbered(it.node), renumbered(it.overflow))
        });

        let stacks = self.parked.values().map(|parked| &parked.stack).chain([&self.stack]);
        let in_use: FxHashSet<StrandId> = (stacks.flat_map(|stack| &stack.cursors))
            .map(|cursor| cursor.strand)
            .chain(self.suspended.values().filter_map(|it| Some(it.line?.strand)))
            .chain(self.parked.values().map(|parked| parked.strand))
            .chain([self.strand])
            .collect();
        self.strands.compact(|strand| in_use.contains(&strand));
        self.suspended.shrink_to(self.suspended.len() * 2);
    }

    fn compact_paths(&mut self) {
        let keep = vec![false; self.tree.paths.len()];
        let new_ids = self.tree.compact_paths(keep);
        self.for_each_place(|place| place.path = new_ids[place.path as usize]);
    }

    /// Visits the place of every open or suspended call.
    fn for_each_place(&mut self, mut visit: impl FnMut(&mut Place)) {
        let stacks = self.parked.values_mut().map(|it| &mut it.stack).chain([&mut self.stack]);
        stacks.for_each(|stack| stack.for_each_place(&mut visit));
        let suspended = self.suspended.values_mut().chain(self.held_regions.values_mut().flatten());
        suspended.for_each(|suspension| visit(&mut suspension.place));
    }
}
