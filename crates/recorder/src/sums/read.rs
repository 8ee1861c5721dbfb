//! Reads strands out of the sums.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{FunctionId, Level, Line, NONE, Nesting, ORIGINS_KEPT, Record, Strand};

use super::common::Common;
use super::enclosure::{Enclosures, Reader};
use super::open_strand::{OpenStrand, Part};
use super::paths::{Caller, OVERFLOW};
use super::rare::Rare;
use super::totals::Sums;
use crate::LeaseId;
use crate::call::{Callee, PathId, StrandId};

/// Which strands to read.
#[derive(Clone, Debug)]
pub enum Wanted {
    All,
    Only(Part),
    /// Those that hold the work of closed captures.
    Absorbed,
}

#[derive(Clone, Copy)]
pub enum Detail {
    Paths,
    /// Each function's totals, with neither paths nor edges.
    Functions,
}

impl Sums {
    pub fn strands(&self, wanted: &Wanted) -> Vec<StrandId> {
        match wanted {
            Wanted::All => self.strands.ids().collect(),
            Wanted::Only(part @ Part::Tag(tag)) => {
                // A task can outlive its request, and its open calls stay in the request's strand.
                let outliving = self.strands.in_part(&Part::Requests).iter().filter(|&&id| {
                    let marks = &self.owner(id).marks;
                    marks.tagger().is_some_and(|it| !it.is_open())
                        && marks.effective_tag() == Some(tag)
                });
                self.strands.in_part(part).iter().chain(outliving).copied().collect()
            }
            Wanted::Only(part) => self.strands.in_part(part).to_vec(),
            Wanted::Absorbed => {
                self.strands.ids().filter(|&id| self.strands[id].absorbed.is_some()).collect()
            }
        }
    }

    pub fn strands_under(&self, lease: LeaseId, wanted: &Wanted) -> Vec<StrandId> {
        let mut strands = self.strands(wanted);
        strands.retain(|&id| self.owner(id).leases.position(lease).is_some());
        strands
    }

    /// What is booked to a strand. Callers in other strands appear as paths with no measures.
    pub fn read(&self, strand: StrandId, reader: Reader, detail: Detail) -> Option<Strand> {
        let strand = &self.strands[strand];
        let contention = strand.blames.as_ref().map(|it| it.read()).unwrap_or_default();
        let mut read = Strand { figures: strand.figures, contention, ..Strand::default() };
        let fold = match detail {
            Detail::Paths => self.read_paths(strand, reader, &mut read),
            Detail::Functions => self.read_functions(strand, reader, &mut read).map(|()| None)?,
        };
        let mut places = FxHashMap::default();
        let mut place =
            |id, branches: &mut _| self.shared.branches.place((id, fold), &mut places, branches);
        for path in read.paths.iter_mut().filter(|path| path.branch != NONE) {
            path.branch = place(path.branch, &mut read.branches);
        }
        if let Some(notes) = &strand.notes {
            let callers_first: BTreeMap<_, _> = notes.latency.iter().collect();
            for (&id, &latency) in callers_first {
                let at = place(id, &mut read.branches);
                read.branches[at as usize].latency = latency;
            }
            for (&(id, coroutine), stalls) in &notes.stalls {
                read.stalls.insert((place(id, &mut read.branches), coroutine), stalls.clone());
            }
            (read.block_durations, read.slowest) =
                (notes.block_durations.clone(), notes.slowest.clone());
        }
        let lines = strand.lines.iter().filter(|(_, slot)| !slot.figures.is_zero());
        read.lines.extend(lines.map(|(&(function, number), slot)| Line {
            function,
            number,
            figures: slot.figures,
        }));
        (read != Strand::default()).then(|| {
            let absorbed = strand.absorbed.iter().flat_map(|absorbed| absorbed.origins());
            read.origins.extend(absorbed.chain([&strand.origin]));
            read.origins.sort_unstable();
            read.origins.truncate(ORIGINS_KEPT);
            read
        })
    }

    #[inline(always)]
    fn entries<'a>(
        &'a self,
        strand: &'a OpenStrand,
    ) -> impl Iterator<Item = (PathId, Enclosures, &'a Common, Option<&'a Rare>)> {
        let absorbed = strand.absorbed.iter().flat_map(|absorbed| absorbed.iter());
        strand.nodes.iter().map(|&id| self.tree.entry(id)).chain(absorbed)
    }

    /// Gives the mark for folding, if it has had to use that.
    fn read_paths(
        &self,
        strand: &OpenStrand,
        reader: Reader,
        read: &mut Strand,
    ) -> Option<FunctionId> {
        let size = strand.nodes.len() + strand.absorbed.as_ref().map_or(0, |it| it.len());
        let mut placed = Placed::new(self.tree.paths.len(), size);
        read.paths.reserve_exact(size.min(self.tree.paths.len()));
        if self.strands.len() > 1 {
            self.fold_deep_callers(strand, &mut placed, &mut read.paths);
        }
        let fold = (!read.paths.is_empty()).then_some(OVERFLOW);
        self.entries(strand).for_each(|(id, enclosures, common, rare)| {
            let (path, figures) = (&self.tree.paths[id], common.with(rare));
            add_durations(read, path.site, rare);
            if figures.is_zero() {
                return;
            }
            let nesting = match path.site {
                OVERFLOW => Nesting::UNCOUNTED,
                _ => enclosures.nesting(reader),
            };
            let (function, branch) = (path.site, path.branch());
            match path.caller() {
                Caller::Site(link) => {
                    read.edges.push(Record { link, function, branch, nesting, figures })
                }
                Caller::Path(parent) => {
                    let link = self.lead_in(parent, &mut placed, &mut read.paths);
                    placed.set(id, read.paths.len() as u32);
                    read.paths.push(Record { link, function, branch, nesting, figures });
                }
            }
        });
        fold
    }

    /// `None` if a sum overflows, which takes centuries.
    fn read_functions(&self, strand: &OpenStrand, reader: Reader, read: &mut Strand) -> Option<()> {
        let mut sums: IndexMap<_, (Common, Rare), FxBuildHasher> = IndexMap::default();
        self.entries(strand).try_for_each(|(id, enclosures, common, rare)| {
            let sum = sums.entry((self.tree.paths[id].site, enclosures)).or_default();
            sum.0.add(common);
            rare.map_or(Some(()), |rare| sum.1.add(rare).ok())
        })?;
        for ((function, enclosures), (common, rare)) in sums {
            let (figures, edge) = (common.with(Some(&rare)), Level::Uncounted);
            add_durations(read, function, Some(&rare));
            if function != OVERFLOW && !figures.is_zero() {
                let nesting = Nesting { edge, ..enclosures.nesting(reader) };
                read.edges.push(Record { function, nesting, figures, ..Record::default() });
            }
        }
        read.lacks_paths = !read.edges.is_empty();
        Some(())
    }

    /// Each strand repeats the path that leads to it, so a recursion with a tag for each level would
    /// take the square of its depth. Such a path keeps only its last call, under the mark for folding.
    fn fold_deep_callers(
        &self,
        strand: &OpenStrand,
        placed: &mut Placed,
        records: &mut Vec<Record>,
    ) {
        let record = |link, function| Record { link, function, ..Record::default() };
        for caller in strand.nodes.iter().filter_map(|&node| self.tree.deep_caller(node)) {
            if records.is_empty() {
                records.push(record(NONE, OVERFLOW));
            }
            if placed.get(caller) == NONE {
                placed.set(caller, records.len() as u32);
                records.push(record(0, self.tree.paths[caller].site));
            }
        }
    }

    /// The index of `path` in `records`, after adding it and its ancestors where they are missing.
    #[inline(always)]
    fn lead_in(&self, path: PathId, placed: &mut Placed, records: &mut Vec<Record>) -> u32 {
        match placed.get(path) {
            NONE if path != NONE => self.add_lead_in(path, placed, records),
            known => known,
        }
    }

    fn add_lead_in(&self, mut path: PathId, placed: &mut Placed, records: &mut Vec<Record>) -> u32 {
        let mut missing = Vec::new();
        while path != NONE && placed.get(path) == NONE {
            missing.push(path);
            path = self.tree.paths[path].parent();
        }
        missing.into_iter().rev().fold(placed.get(path), |link, path| {
            let Callee { site: function, branch, .. } = self.tree.paths[path].callee();
            records.push(Record { link, function, branch, ..Record::default() });
            placed.set(path, records.len() as u32 - 1);
            records.len() as u32 - 1
        })
    }
}

#[inline(always)]
fn add_durations(strand: &mut Strand, site: FunctionId, rare: Option<&Rare>) {
    if let Some(rare) = rare.filter(|it| !it.durations.is_empty()) {
        strand.durations.entry(site).or_default().add(&rare.durations);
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
