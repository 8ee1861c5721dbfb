//! The work of one context under one tag, and how two such add up.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::{
    Branch, BranchKey, Contention, Figures, FunctionId, Histogram, Measure, Slowest, SparseFigures,
    StallKey, Stalls, Timeline, What,
};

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// In `paths` the index of the parent, which comes earlier; in `edges` the calling function.
    pub link: u32,
    pub function: FunctionId,
    /// For the root of started work, its index in `branches`. Otherwise [`NONE`].
    pub branch: u32,
    pub nesting: Nesting,
    pub figures: SparseFigures,
}

impl Default for Record {
    fn default() -> Self {
        let (function, nesting, figures) = Default::default();
        Self { link: NONE, function, branch: NONE, nesting, figures }
    }
}

impl Record {
    pub(crate) fn key(&self) -> RecordKey {
        (self.link, self.function, self.branch, self.nesting)
    }
}

pub(crate) type RecordKey = (u32, FunctionId, u32, Nesting);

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
    pub branches: Vec<Branch>,
    pub stalls: BTreeMap<StallKey, Stalls>,
    pub timeline: Timeline,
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
        for event in &mut self.timeline.events {
            if let What::Call(function) = &mut event.what {
                *function = new_id(*function);
            }
        }
        for branch in &mut self.branches {
            branch.key.function = new_id(branch.key.function);
        }
        self.change_stalls(|(branch, coroutine)| (branch, new_id(coroutine)));
        for (function, durations) in std::mem::take(&mut self.durations) {
            self.durations.entry(new_id(function)).or_default().add(&durations);
        }
    }

    pub(crate) fn change_stalls(&mut self, mut change: impl FnMut(StallKey) -> StallKey) {
        for (key, stalls) in std::mem::take(&mut self.stalls) {
            self.stalls.entry(change(key)).or_default().add(&stalls);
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
                self.edges.push(Record {
                    link: self.caller_on(path),
                    branch: NONE,
                    ..path.clone()
                });
            }
        }
        for (path, &link) in self.paths.iter_mut().zip(&anchors).skip(limit) {
            let mut figures = path.figures.dense().own_times();
            figures[Measure::Calls] = path.figures.get(Measure::Calls);
            *path = Record {
                link,
                function: marker,
                branch: NONE,
                nesting: Nesting::UNCOUNTED,
                figures: figures.into(),
            };
        }
        self.deduplicated()
    }

    pub(crate) fn deduplicated(self) -> Result<Self> {
        let mut sum = StrandSum::default();
        sum.add(&self)?;
        Ok(sum.finish())
    }

    pub(crate) fn without_paths(&self) -> Self {
        Self {
            figures: self.figures,
            origins: self.origins.clone(),
            lacks_paths: self.lacks_paths,
            paths: Vec::new(),
            edges: self.edges.clone(),
            lines: self.lines.clone(),
            contention: self.contention.clone(),
            durations: self.durations.clone(),
            block_durations: self.block_durations.clone(),
            slowest: self.slowest.clone(),
            branches: self.branches.clone(),
            stalls: self.stalls.clone(),
            timeline: self.timeline.clone(),
        }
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
    branches: FxHashMap<BranchKey, u32>,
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
        sum.timeline.add(&other.timeline);
        sum.lacks_paths |= other.lacks_paths;
        sum.origins.extend(&other.origins);
        sum.origins.sort_unstable();
        sum.origins.dedup();
        sum.origins.truncate(ORIGINS_KEPT);

        let mut branches: Vec<u32> = Vec::with_capacity(other.branches.len());
        for Branch { key, latency } in &other.branches {
            let key = BranchKey {
                parent: branches.get(key.parent as usize).copied().unwrap_or(NONE),
                ..*key
            };
            let at = *index.branches.entry(key).or_insert_with(|| {
                sum.branches.push(Branch { key, latency: Default::default() });
                sum.branches.len() as u32 - 1
            });
            sum.branches[at as usize].latency.add(*latency);
            branches.push(at);
        }
        for (&(branch, coroutine), stalls) in &other.stalls {
            sum.stalls.entry((branches[branch as usize], coroutine)).or_default().add(stalls);
        }

        let mut moved_to: Vec<u32> = Vec::with_capacity(other.paths.len());
        for path in &other.paths {
            let link = moved_to.get(path.link as usize).copied().unwrap_or(NONE);
            let branch = branches.get(path.branch as usize).copied().unwrap_or(NONE);
            moved_to.push(add_record(
                &mut sum.paths,
                &mut index.paths,
                Record { link, branch, ..path.clone() },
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
