//! Reads sums out of a recorder.

use rustc_hash::FxHashMap;

use super::call::{PathId, StrandId};
use super::calls::Recorder;
use super::marks::Marks;
use super::open_strand::{OpenStrand, OpenStrands, Part};
use super::paths::{Caller, OVERFLOW};
use crate::clock::Stamp;
use crate::profile::{ContextId, Line, NONE, Nesting, Record, Strand};

/// Which strands to read.
#[derive(Clone, Debug)]
pub enum Wanted {
    All,
    Only(Part),
    /// Those of captures that have closed, which tasks that outlived them still add to.
    Spent,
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
        let any = |test: fn(&OpenStrand) -> bool, all: &OpenStrands| {
            strands.is_none_or(|ids| ids.iter().any(|&id| test(&all[id])))
        };
        if any(|strand| strand.parked > 0, &self.strands) {
            for parked in self.parked.values_mut().filter(|parked| !parked.stack.calls.is_empty()) {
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
        let mut read = Strand { figures: strand.figures, ..Strand::default() };
        let mut placed = Placed::new(self.tree.paths.len(), strand.nodes.len());
        for &id in &strand.nodes {
            let (node, figures) = (&self.tree[id], self.tree.figures(id));
            if figures.is_zero() {
                continue;
            }
            let path = &self.tree.paths[node.path];
            let nesting = match path.site {
                OVERFLOW => Nesting::UNCOUNTED,
                _ => node.enclosures.nesting(capture_depth),
            };
            let record = |link| Record { link, function: path.site, nesting, figures };
            match path.caller() {
                Caller::Site(caller) => read.edges.push(record(caller)),
                Caller::Path(parent) => {
                    let parent = self.lead_in(parent, &mut placed, &mut read.paths);
                    placed.set(node.path, read.paths.len() as u32);
                    read.paths.push(record(parent));
                }
            }
        }
        let lines = strand.lines.iter().filter(|(_, slot)| !slot.figures.is_zero());
        read.lines.extend(lines.map(|(&(function, number), slot)| Line {
            function,
            number,
            figures: slot.figures,
        }));
        (read != Strand::default()).then(|| Strand { origins: vec![strand.origin], ..read })
    }

    /// The index of `path` in `records`, after adding it and its ancestors where they are missing.
    fn lead_in(&self, mut path: PathId, placed: &mut Placed, records: &mut Vec<Record>) -> u32 {
        let mut missing = Vec::new();
        while path != NONE && placed.get(path) == NONE {
            missing.push(path);
            path = self.tree.paths[path].parent();
        }
        missing.into_iter().rev().fold(placed.get(path), |link, path| {
            let (nesting, figures) = Default::default();
            records.push(Record { link, function: self.tree.paths[path].site, nesting, figures });
            placed.set(path, records.len() as u32 - 1);
            records.len() as u32 - 1
        })
    }
}

/// Where paths went in a strand. A small strand must not pay for the size of the whole tree.
enum Placed {
    Dense(Vec<u32>),
    Sparse(FxHashMap<PathId, u32>),
}

impl Placed {
    fn new(in_tree: usize, in_strand: usize) -> Self {
        match in_strand * 8 > in_tree {
            true => Self::Dense(vec![NONE; in_tree]),
            false => Self::Sparse(FxHashMap::default()),
        }
    }

    fn get(&self, path: PathId) -> u32 {
        let found = match self {
            Self::Dense(all) => all.get(path as usize),
            Self::Sparse(some) => some.get(&path),
        };
        found.copied().unwrap_or(NONE)
    }

    fn set(&mut self, path: PathId, index: u32) {
        match self {
            Self::Dense(all) => all[path as usize] = index,
            Self::Sparse(some) => drop(some.insert(path, index)),
        }
    }
}
