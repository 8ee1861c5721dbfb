//! Empties strands, absorbs those of closed captures, and in time frees what they used.

use rustc_hash::FxHashSet;
use yrs_model::error::Result;
use yrs_model::{Figures, NONE};

use super::calls::Recorder;
use crate::marks::next_serial;
use crate::stack::call::{Place, StrandId};

/// Below this, compacting would cost more than it frees.
const LEAST_WORTH_COMPACTING: usize = 64;
const FEWEST_CROWDED: usize = 2_000;

impl Recorder {
    /// Throws the strands' work away, or makes room once it has been read.
    pub fn empty(&mut self, strands: &[StrandId]) -> Result<()> {
        strands.iter().for_each(|&strand| self.discard_work(strand));
        self.compact_if_due()
    }

    /// Moves the work of those strands whose capture has closed to where it would be without it.
    pub fn absorb(&mut self, strands: &[StrandId]) -> Result<()> {
        strands.iter().try_for_each(|&strand| self.absorb_if_closed(strand))?;
        self.compact_if_due()
    }

    /// While only another thread's capture keeps recording on, nobody will ever take this work out.
    pub fn drop_unwanted_if_due(&mut self) -> Result<()> {
        if self.strands.len() < self.strands_after_drop * 2 + LEAST_WORTH_COMPACTING {
            return Ok(());
        }
        let unwanted: Vec<_> =
            self.strands.ids().filter(|&id| self.owner(id).is_nobody()).collect();
        self.empty(&unwanted)?;
        self.strands_after_drop = self.strands.len();
        Ok(())
    }

    /// Whether it has gained so many strands that it should hand its tagged ones over.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.strands.len() > self.strands_after_drop * 2 + FEWEST_CROWDED
    }

    /// Resets the baseline of `is_crowded`, so that strands which cannot be moved do not trip it again.
    pub fn note_relief(&mut self) {
        self.strands_after_drop = self.strands.len();
    }

    /// Whether it should hand over its [`Wanted::Absorbed`](crate::Wanted::Absorbed).
    pub fn has_absorbed_too_much(&self) -> bool {
        self.absorbed.is_overdrawn()
    }

    fn discard_work(&mut self, strand: StrandId) {
        self.strands[strand].nodes.iter().for_each(|&node| self.tree.empty(node));
        self.paths_freed += self.strands[strand].nodes.len() + self.zero(strand);
    }

    /// For a strand whose nodes have been emptied. Gives how many entries of absorbed work it had.
    fn zero(&mut self, strand: StrandId) -> usize {
        let strand = &mut self.strands[strand];
        (strand.figures, strand.origin) = (Figures::default(), next_serial());
        (strand.blames, strand.notes) = (None, None);
        strand.lines.values_mut().for_each(|line| line.figures = Figures::default());
        self.emptied += strand.nodes.len() + 1;
        let absorbed = strand.absorbed.take().map_or(0, |absorbed| absorbed.len());
        self.absorbed.set(self.absorbed.count() - absorbed);
        absorbed
    }

    fn absorb_if_closed(&mut self, id: StrandId) -> Result<()> {
        let owner = &self.strands[id].owner;
        if owner.is_nobody() {
            self.discard_work(id);
            return Ok(());
        }
        if !owner.marks.has_closed_capture() || !self.has_work(id) {
            return Ok(());
        }
        let target = self.strands.variant(id, |owner| owner.marks = owner.marks.still_open());
        let Some((from, to)) = self.strands.pair(id, target) else { return Ok(()) };
        to.figures.add(&from.figures)?;
        if let Some(blames) = from.blames.take() {
            to.blames.get_or_insert_default().add_all(*blames);
        }
        from.notes.iter().for_each(|notes| to.notes().add(notes));
        for (&key, line) in &from.lines {
            to.lines.entry(key).or_default().figures.add(&line.figures)?;
        }
        let sum = to.absorbed.get_or_insert_default();
        let before = sum.len();
        sum.note_origin(from.origin);
        self.tree.absorb(&from.nodes, sum)?;
        from.absorbed.iter().try_for_each(|earlier| sum.add_all(earlier))?;
        self.absorbed.set(self.absorbed.count() + sum.len() - before);
        self.zero(id);
        Ok(())
    }

    fn has_work(&self, strand: StrandId) -> bool {
        let strand = &self.strands[strand];
        strand.has_own_work()
            || strand.nodes.iter().any(|&node| !self.tree.is_empty(&self.tree[node]))
    }

    /// Compacting visits everything, so it waits until a good part of that can go.
    fn compact_if_due(&mut self) -> Result<()> {
        let size =
            self.tree.len() + self.strands.len() + self.suspended.places() + self.parked.len();
        let is_worth = |freed, size: usize| freed > LEAST_WORTH_COMPACTING.max(size / 2);
        let paths_are_due =
            |it: &Self| is_worth(it.paths_freed, it.tree.paths.len() + it.absorbed.count());
        if is_worth(self.emptied, size) || paths_are_due(self) && is_worth(self.paths_freed, size) {
            self.compact_nodes();
            // Tasks that outlive a capture go on adding to its strands.
            self.strands
                .ids()
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|id| self.absorb_if_closed(id))?;
            if paths_are_due(self) {
                self.compact_paths();
            }
        }
        Ok(())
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
        let works = stacks.clone().flat_map(|stack| &stack.works).chain(self.tasks.values());
        let in_use: FxHashSet<StrandId> = (stacks.flat_map(|stack| &stack.cursors))
            .map(|cursor| cursor.strand)
            .chain(self.suspended.values().filter_map(|it| Some(it.line?.strand)))
            .chain(self.parked.values().map(|parked| parked.strand))
            .chain(works.filter_map(|running| Some(running.away?.strand)))
            .chain([self.strand])
            .collect();
        self.strands.compact(|strand| in_use.contains(&strand));
        self.suspended.shrink();
        self.tasks.shrink();
    }

    fn compact_paths(&mut self) {
        self.paths_freed = 0;
        self.branches.clear();
        let mut keep = vec![false; self.tree.paths.len()];
        for absorbed in self.strands.iter_mut().filter_map(|strand| strand.absorbed.as_ref()) {
            absorbed.paths().for_each(|path| keep[path as usize] = true);
        }
        let new_ids = self.tree.compact_paths(keep);
        for absorbed in self.strands.iter_mut().filter_map(|strand| strand.absorbed.as_mut()) {
            absorbed.renumber(&new_ids);
        }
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
