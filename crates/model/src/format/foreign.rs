//! Builds a profile from another profiler's function and edge totals.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::objects::push;
use crate::{
    Clock, Error, Function, FunctionId, Level, Measure, Merger, NONE, Nesting, Partition,
    PartitionKey, Profile, Record, Result, Session, SessionId, Source, Values,
};

const MOST_ENTRIES: usize = 3_000_000;

/// Times are in nanoseconds, on the file's one clock.
#[derive(Clone, Copy)]
pub struct Summary {
    pub calls: u64,
    pub primitive_calls: u64,
    pub own: u64,
    pub total: u64,
}

pub struct ForeignProfile {
    merger: Merger,
    pub session: Session,
    records: Vec<Record>,
    /// Shared objects could otherwise make a small file stand for a huge profile.
    entries_left: usize,
}

impl ForeignProfile {
    pub fn new(source: Source, file: &[u8]) -> Self {
        // The id follows from the content, so that the same file merged twice is noticed.
        let half = |salt: u8| {
            let mut hasher = DefaultHasher::new();
            (salt, file).hash(&mut hasher);
            u128::from(hasher.finish())
        };
        let (id, measures) = (SessionId(half(0) << 64 | half(1)), Some(source.first_measures()));
        let session = Session { id, source, measures, ..Session::default() };
        let entries_left = MOST_ENTRIES.min(file.len());
        Self { merger: Merger::default(), session, records: Vec::new(), entries_left }
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        self.merger.function(function)
    }

    /// Call once for each function, before reading its edges.
    pub fn expect_edges(&mut self, count: usize) -> Result<()> {
        let too_many = || Error::Format("the profile holds too many functions and edges".into());
        self.entries_left = self.entries_left.checked_sub(count + 1).ok_or_else(too_many)?;
        Ok(())
    }

    /// Adds an edge's totals, or with [`NONE`] for `link` the function's.
    pub fn add(&mut self, link: FunctionId, function: FunctionId, summary: Summary) -> Result<()> {
        let nesting = |level| match link {
            NONE => Nesting { function: level, ..Nesting::UNCOUNTED },
            _ => Nesting { edge: level, ..Nesting::UNCOUNTED },
        };
        let calls = summary.primitive_calls.min(summary.calls);
        let (total, own) = match self.clock() {
            Clock::Cpu => (Measure::CpuTotal, Measure::CpuOwn),
            Clock::Wall => (Measure::OnStack, Measure::WallOwn),
        };
        let outermost =
            Values::of([(Measure::Calls, calls), (total, summary.total), (own, summary.own)]);
        let recursive = Values::of([(Measure::Calls, summary.calls - calls)]);
        for (level, values) in [(Level::Outermost, outermost), (Level::Recursive, recursive)] {
            if !values.is_zero() {
                let (nesting, values) = (nesting(level), values.into());
                push(&mut self.records, Record { link, function, logical: NONE, nesting, values })?;
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        if self.session.source == Source::YstatCpu { Clock::Cpu } else { Clock::Wall }
    }

    pub fn finish(mut self) -> Result<Profile> {
        let (clock, is_unnamed) = (self.clock(), self.session.has_unnamed_clock);
        let session = self.merger.session(self.session);
        let (origins, edges) = (vec![0], self.records);
        let partition = Partition { origins, lacks_paths: true, edges, ..Partition::default() };
        self.merger.partition(PartitionKey { session, context: None, tag: None }, partition)?;
        let mut profile = Profile { clock, ..self.merger.finish() };
        profile.find_partial_in_names();
        if is_unnamed {
            profile.gaps.note(
                "a pstats file does not name its clock, so its times may be CPU time, as yappi's are \
                 by default, though they are in the fields for wall time",
            );
        }
        Ok(profile)
    }
}
