//! The work of one context under one tag, and how two such add up.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{Contention, Figures, FunctionId, Histogram, Measure, Slowest, SparseFigures};
use crate::error::Result;

/// In [`Record::link`]: no parent, or no caller.
pub const NONE: u32 = u32::MAX;

/// Enough to notice the same work merged twice, without growing with the number of inputs.
pub const ORIGINS_KEPT: usize = 64;

/// Whether a record's calls ran inside other calls of the same thing, whose time covers theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Outermost,
    /// Inside such a call in the same strand.
    Recursive,
    /// Inside such a call in other strands only: outermost once those are left out.
    InOtherStrand(Kin),
    /// The record plays no part in this view.
    Uncounted,
}

/// What the strands of the surrounding calls have in common with a record's own, if anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kin {
    pub context: bool,
    pub tag: bool,
}

impl Level {
    /// In a selection that has the surrounding calls' strands, or has not.
    pub fn isolated_unless(self, has_those: impl Fn(Kin) -> bool) -> Self {
        if matches!(self, Self::InOtherStrand(kin) if !has_those(kin)) {
            Self::Outermost
        } else {
            self
        }
    }
}

/// A record's [`Level`] in each of the three views that sum records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Nesting {
    pub function: Level,
    pub edge: Level,
    pub instance: Level,
}

impl Nesting {
    pub const UNCOUNTED: Self =
        Self { function: Level::Uncounted, edge: Level::Uncounted, instance: Level::Uncounted };

    pub fn map(self, change: impl Fn(Level) -> Level) -> Self {
        let Self { function, edge, instance } = self;
        Self { function: change(function), edge: change(edge), instance: change(instance) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// In `paths` the index of the parent, which comes earlier; in `edges` the calling function.
    pub link: u32,
    pub function: FunctionId,
    pub nesting: Nesting,
    pub figures: SparseFigures,
}

impl Record {
    fn key(&self) -> RecordKey {
        (self.link, self.function, self.nesting)
    }
}

type RecordKey = (u32, FunctionId, Nesting);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    pub function: FunctionId,
    pub number: u32,
    /// Its calls are the hits.
    pub figures: Figures,
}

/// Each call is in exactly one counted record: a path, or an edge if its path was not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Strand {
    /// The context's own, under this tag: time in profiled functions or not.
    pub figures: Figures,
    /// Serial numbers, unique in a session, of the runs of recording summed here. Sorted.
    pub origins: Vec<u64>,
    /// Some of `edges` never had paths, or lost them to a filter on rows.
    pub lacks_paths: bool,
    pub paths: Vec<Record>,
    pub edges: Vec<Record>,
    pub lines: Vec<Line>,
    pub contention: Contention,
    /// Of the calls that are [`Measure::Ranked`] and have finished. All other calls were short.
    pub durations: BTreeMap<FunctionId, Histogram>,
    /// Of the tag's blocks that ended on this context.
    pub block_durations: Histogram,
    pub slowest: Slowest,
}

impl Strand {
    /// Every record that has data, with its caller or [`NONE`].
    pub fn calls(&self) -> impl Iterator<Item = (FunctionId, &Record)> {
        let paths = self.paths.iter().map(|path| (self.caller_on(path), path));
        let edges = self.edges.iter().map(|edge| (edge.link, edge));
        paths.chain(edges).filter(|(_, record)| !record.figures.is_zero())
    }

    fn caller_on(&self, path: &Record) -> FunctionId {
        self.paths.get(path.link as usize).map_or(NONE, |parent| parent.function)
    }

    pub fn renumber(&mut self, mut new_id: impl FnMut(FunctionId) -> FunctionId) {
        for record in self.paths.iter_mut().chain(&mut self.edges) {
            record.function = new_id(record.function);
        }
        for edge in self.edges.iter_mut().filter(|edge| edge.link != NONE) {
            edge.link = new_id(edge.link);
        }
        for line in &mut self.lines {
            line.function = new_id(line.function);
        }
        for (function, durations) in std::mem::take(&mut self.durations) {
            self.durations.entry(new_id(function)).or_default().add(&durations);
        }
    }

    /// Prepares the strand to be looked at without some of those of other tags or contexts.
    pub fn isolate_unless(&mut self, has_those: impl Fn(Kin) -> bool) {
        for record in self.paths.iter_mut().chain(&mut self.edges) {
            record.nesting = record.nesting.map(|level| level.isolated_unless(&has_those));
        }
    }

    /// Keeps the first `limit` paths. The rest become edges, and their time shows under `marker`.
    pub fn cap_paths(mut self, limit: usize, marker: FunctionId) -> Result<Self> {
        let mut anchors: Vec<u32> = Vec::with_capacity(self.paths.len());
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            if index < limit {
                anchors.push(index as u32);
                continue;
            }
            let link = anchors.get(path.link as usize).copied().unwrap_or(NONE);
            anchors.push(link);
            if path.function != marker {
                self.edges.push(Record { link: self.caller_on(path), ..path.clone() });
            }
        }
        for (path, &link) in self.paths.iter_mut().zip(&anchors).skip(limit) {
            let mut figures = path.figures.dense().own_times();
            figures[Measure::Calls] = path.figures[Measure::Calls];
            *path = Record {
                link,
                function: marker,
                nesting: Nesting::UNCOUNTED,
                figures: figures.into(),
            };
        }
        self.deduplicated()
    }

    fn deduplicated(self) -> Result<Self> {
        let mut sum = StrandSum::default();
        sum.add(&self)?;
        Ok(sum.finish())
    }

    /// The one form shared by all strands with this content, whatever order it arrived in.
    pub fn canonical(self) -> Result<Self> {
        let mut strand = self.deduplicated()?;
        strand.edges.sort_unstable_by_key(Record::key);
        strand.lines.sort_unstable_by_key(|line| (line.function, line.number));

        // Breadth first, siblings in order of function.
        let old = std::mem::take(&mut strand.paths);
        let mut by_parent: Vec<u32> = (0..old.len() as u32).collect();
        by_parent.sort_unstable_by_key(|&index| old[index as usize].key());
        let children = |parent: u32| {
            let first = by_parent.partition_point(|&index| old[index as usize].link < parent);
            let old = &old;
            by_parent[first..].iter().copied().take_while(move |&i| old[i as usize].link == parent)
        };
        let mut queue: Vec<(u32, u32)> = children(NONE).map(|index| (index, NONE)).collect();
        strand.paths.reserve_exact(old.len());
        while let Some(&(index, link)) = queue.get(strand.paths.len()) {
            let position = strand.paths.len() as u32;
            queue.extend(children(index).map(|child| (child, position)));
            strand.paths.push(Record { link, ..old[index as usize].clone() });
        }
        Ok(strand)
    }
}

/// A strand being added to. Function ids must already agree.
#[derive(Default)]
pub struct StrandSum {
    strand: Strand,
    /// Built at the first addition: in a merge of many processes most strands never see one.
    index: Option<Box<Index>>,
}

#[derive(Default)]
struct Index {
    paths: FxHashMap<RecordKey, u32>,
    edges: FxHashMap<RecordKey, u32>,
    lines: FxHashMap<(FunctionId, u32), u32>,
}

impl From<Strand> for StrandSum {
    fn from(strand: Strand) -> Self {
        Self { strand, index: None }
    }
}

impl StrandSum {
    pub fn add(&mut self, other: &Strand) -> Result<()> {
        let Some(index) = &mut self.index else {
            let first = std::mem::take(&mut self.strand);
            self.index = Some(Box::default());
            return self.add(&first).and_then(|()| self.add(other));
        };
        let sum = &mut self.strand;
        sum.figures.add(&other.figures)?;
        sum.contention.add_all(&other.contention);
        for (&function, durations) in &other.durations {
            sum.durations.entry(function).or_default().add(durations);
        }
        sum.block_durations.add(&other.block_durations);
        sum.slowest.add(other.slowest.iter().cloned());
        sum.lacks_paths |= other.lacks_paths;
        sum.origins.extend(&other.origins);
        sum.origins.sort_unstable();
        sum.origins.dedup();
        sum.origins.truncate(ORIGINS_KEPT);

        let mut moved_to: Vec<u32> = Vec::with_capacity(other.paths.len());
        for path in &other.paths {
            let link = moved_to.get(path.link as usize).copied().unwrap_or(NONE);
            moved_to.push(add_record(
                &mut sum.paths,
                &mut index.paths,
                Record { link, ..path.clone() },
            )?);
        }
        for edge in &other.edges {
            add_record(&mut sum.edges, &mut index.edges, edge.clone())?;
        }
        for line in &other.lines {
            let (function, number) = (line.function, line.number);
            let at = *index.lines.entry((function, number)).or_insert_with(|| {
                sum.lines.push(Line { function, number, ..Line::default() });
                sum.lines.len() as u32 - 1
            });
            sum.lines[at as usize].figures.add(&line.figures)?;
        }
        Ok(())
    }

    pub fn so_far(&self) -> &Strand {
        &self.strand
    }

    pub fn finish(self) -> Strand {
        self.strand
    }
}

fn add_record(
    records: &mut Vec<Record>,
    index: &mut FxHashMap<RecordKey, u32>,
    record: Record,
) -> Result<u32> {
    match index.entry(record.key()) {
        Entry::Occupied(found) => {
            records[*found.get() as usize].figures.add(&record.figures)?;
            Ok(*found.get())
        }
        Entry::Vacant(slot) => {
            records.push(record);
            Ok(*slot.insert(records.len() as u32 - 1))
        }
    }
}
