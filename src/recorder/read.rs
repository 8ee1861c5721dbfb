//! Reads sums out of a recorder, empties them, and frees what is left unused.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Recorder;
use super::open_strand::{Marks, OpenStrands, Part, StrandId, next_serial};
use super::stack::Stack;
use super::tree::{NodeId, OVERFLOW, Place, Tree};
use crate::clock::Stamp;
use crate::profile::{ContextId, Figures, Line, Measure, NONE, Nesting, Record, Strand};

/// Below this, compacting would cost more than it frees.
const LEAST_WORTH_COMPACTING: usize = 64;

/// Which strands to read.
#[derive(Clone, Debug)]
pub enum Wanted {
    All,
    Only(Part),
    /// Those of captures that have closed, which tasks that outlived them still add to.
    Spent,
}

impl Stack {
    /// Books the open calls' time so far, as if each ended and began again at `now`.
    fn settle(&mut self, tree: &mut Tree, strands: &mut OpenStrands, now: Stamp) {
        let now = self.local(now);
        let mut in_callee = Stamp::default();
        for frame in self.frames.iter_mut().rev() {
            frame.in_callees += in_callee;
            in_callee = tree.book(frame, now);
            (frame.since, frame.in_callees) = (now, Stamp::default());
        }
        self.cursors.iter_mut().for_each(|cursor| cursor.book(strands, now));
    }
}

impl Recorder {
    pub fn strands(&self, wanted: &Wanted) -> Vec<StrandId> {
        let is_spent = |id: &StrandId| {
            self.strands[*id].marks.capture.as_ref().is_some_and(|capture| !capture.is_open())
        };
        match wanted {
            Wanted::All => self.strands.ids().collect(),
            Wanted::Only(part) => self.strands.in_part(part).to_vec(),
            Wanted::Spent => self.strands.ids().filter(is_spent).collect(),
        }
    }

    pub fn owner(&self, strand: StrandId) -> (ContextId, &Marks) {
        (self.strands[strand].context, &self.strands[strand].marks)
    }

    /// Books the time so far of whatever is still open in these strands, or in all.
    pub fn settle(&mut self, strands: Option<&[StrandId]>, now: Stamp) {
        if self.is_paused() {
            return;
        }
        self.book_strand(now);
        self.stack.settle(&mut self.tree, &mut self.strands, now);
        // Reading one request must not cost a visit to every other request's greenlets and tasks.
        let any = |test: fn(&super::open_strand::OpenStrand) -> bool, all: &OpenStrands| {
            strands.is_none_or(|ids| ids.iter().any(|&id| test(&all[id])))
        };
        if any(|strand| strand.parked > 0, &self.strands) {
            for parked in self.parked.values_mut().filter(|parked| !parked.stack.frames.is_empty())
            {
                let now = Stamp { wall: now.wall, cpu: parked.cpu };
                parked.stack.settle(&mut self.tree, &mut self.strands, now);
                parked.book_wait(&mut self.strands, now.wall);
            }
        }
        if any(|strand| strand.awaiting > 0 || !strand.lines.is_empty(), &self.strands) {
            let held = self.held_regions.values_mut().flatten();
            for suspension in self.suspended.values_mut().chain(held) {
                suspension.book(&mut self.tree, &mut self.strands, now.wall);
            }
        }
    }

    /// What is booked to a strand, as seen from the capture at this depth; zero for the session.
    /// Callers in other strands appear as paths with no measures.
    pub fn read(&self, strand: StrandId, capture_depth: u8) -> Option<Strand> {
        let strand = &self.strands[strand];
        let mut read = Strand {
            figures: Figures::of([
                (Measure::OnStack, strand.time.wall),
                (Measure::CpuTotal, strand.time.cpu),
                (Measure::Switches, strand.switches),
            ]),
            ..Strand::default()
        };
        let mut placed = Placed::new(self.tree.nodes.len(), strand.nodes.len());
        for &id in &strand.nodes {
            let node = &self.tree.nodes[id as usize];
            if node.measures.is_zero() {
                continue;
            }
            let nesting = match node.site {
                OVERFLOW => Nesting::UNCOUNTED,
                _ => node.enclosures.nesting(capture_depth),
            };
            let record =
                |link| Record { link, function: node.site, nesting, figures: node.measures };
            if node.is_loose() {
                read.edges.push(record(node.caller));
            } else {
                let parent = self.lead_in(node.parent, &mut placed, &mut read.paths);
                placed.set(id, read.paths.len() as u32);
                read.paths.push(record(parent));
            }
        }
        let lines = strand.lines.iter().filter(|(_, slot)| slot.has_data());
        read.lines.extend(lines.map(|(&(function, number), slot)| {
            let Stamp { wall, cpu } = slot.time;
            Line {
                function,
                number,
                figures: Figures::of([
                    (Measure::Calls, slot.hits),
                    (Measure::OnStack, wall),
                    (Measure::CpuTotal, cpu),
                    (Measure::Awaited, slot.awaited),
                ]),
            }
        }));
        (read != Strand::default()).then(|| Strand { origins: vec![strand.origin], ..read })
    }

    /// The index of `node` in `paths`, after adding it and its ancestors where they are missing.
    fn lead_in(&self, mut node: NodeId, placed: &mut Placed, paths: &mut Vec<Record>) -> u32 {
        let mut missing = Vec::new();
        while node != NONE && placed.get(node) == NONE {
            missing.push(node);
            node = self.tree.nodes[node as usize].parent;
        }
        missing.into_iter().rev().fold(placed.get(node), |link, node| {
            let function = self.tree.nodes[node as usize].site;
            let (nesting, figures) = Default::default();
            paths.push(Record { link, function, nesting, figures });
            placed.set(node, paths.len() as u32 - 1);
            paths.len() as u32 - 1
        })
    }

    /// Zeroes the strands, and in time frees what they used.
    pub fn empty(&mut self, strands: &[StrandId]) {
        for &id in strands {
            let strand = &mut self.strands[id];
            (strand.time, strand.switches, strand.origin) = (Stamp::default(), 0, next_serial());
            strand.lines.values_mut().for_each(super::lines::LineSlot::empty);
            for &node in &strand.nodes {
                self.tree.nodes[node as usize].measures = Figures::default();
            }
            self.emptied += strand.nodes.len() + 1;
        }
        let size = self.tree.nodes.len() + self.strands.len();
        let cost = size + self.suspended.len() + self.parked.len();
        if self.emptied > LEAST_WORTH_COMPACTING.max(cost / 2) {
            self.compact();
        }
    }

    fn compact(&mut self) {
        self.emptied = 0;
        let mut keep = vec![false; self.tree.nodes.len()];
        self.for_each_place(|node| keep[*node as usize] = true);
        let new_ids = self.tree.compact(keep, &mut self.strands);
        self.for_each_place(|node| *node = new_ids[*node as usize]);

        let stacks = self.parked.values().map(|parked| &parked.stack).chain([&self.stack]);
        let in_use: FxHashSet<StrandId> = (stacks.flat_map(|stack| &stack.cursors))
            .map(|cursor| cursor.strand)
            .chain(self.suspended.values().filter_map(|s| Some(s.line?.strand)))
            .chain(self.parked.values().map(|parked| parked.strand))
            .chain([self.strand])
            .collect();
        self.strands.compact(|strand| in_use.contains(&strand));
        self.suspended.shrink_to(self.suspended.len() * 2);
    }

    /// Visits every node id that an open or suspended call holds.
    fn for_each_place(&mut self, mut visit: impl FnMut(&mut NodeId)) {
        let stacks = self.parked.values_mut().map(|p| &mut p.stack).chain([&mut self.stack]);
        let open = stacks.flat_map(|stack| &mut stack.frames).map(|frame| &mut frame.place);
        let suspended = self.suspended.values_mut().chain(self.held_regions.values_mut().flatten());
        for Place { node, marker } in open.chain(suspended.map(|s| &mut s.place)) {
            [node, marker].into_iter().filter(|id| **id != NONE).for_each(&mut visit);
        }
    }
}

/// Where nodes went in a strand. A small strand must not pay for the size of the whole tree.
enum Placed {
    Dense(Vec<u32>),
    Sparse(FxHashMap<NodeId, u32>),
}

impl Placed {
    fn new(in_tree: usize, in_strand: usize) -> Self {
        match in_strand * 8 > in_tree {
            true => Self::Dense(vec![NONE; in_tree]),
            false => Self::Sparse(FxHashMap::default()),
        }
    }

    fn get(&self, node: NodeId) -> u32 {
        let found = match self {
            Self::Dense(all) => all.get(node as usize),
            Self::Sparse(some) => some.get(&node),
        };
        found.copied().unwrap_or(NONE)
    }

    fn set(&mut self, node: NodeId, index: u32) {
        match self {
            Self::Dense(all) => all[node as usize] = index,
            Self::Sparse(some) => drop(some.insert(node, index)),
        }
    }
}
