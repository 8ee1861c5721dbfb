//! Builds a profile from another profiler's function and edge totals.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::objects::push;
use crate::error::{Error, Result};
use crate::{
    Clock, Function, FunctionId, Level, Measure, Merger, NONE, Nesting, Partition, PartitionKey,
    Profile, Record, Session, SessionId, Source, Values,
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
    session: Session,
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

    pub fn lack_counts(&mut self) {
        self.session.measures = self.session.measures.map(|it| it.without(Measure::Calls));
    }

    pub fn lack_edge_times(&mut self) {
        self.session.lacks_edge_times = true;
    }

    pub fn lack_name_of_clock(&mut self) {
        self.session.has_unnamed_clock = true;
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

    pub fn add_totals(&mut self, function: FunctionId, summary: Summary) -> Result<()> {
        self.add(NONE, function, summary, |function| Nesting { function, ..Nesting::UNCOUNTED })
    }

    pub fn add_edge(
        &mut self,
        caller: FunctionId,
        callee: FunctionId,
        summary: Summary,
    ) -> Result<()> {
        self.add(caller, callee, summary, |edge| Nesting { edge, ..Nesting::UNCOUNTED })
    }

    fn add(
        &mut self,
        link: FunctionId,
        function: FunctionId,
        summary: Summary,
        nesting: fn(Level) -> Nesting,
    ) -> Result<()> {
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
                push(
                    &mut self.records,
                    Record {
                        link,
                        function,
                        nesting: nesting(level),
                        values: values.into(),
                        logical: NONE,
                    },
                )?;
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        if self.session.source == Source::YstatCpu { Clock::Cpu } else { Clock::Wall }
    }

    pub fn finish(mut self) -> Result<Profile> {
        let (clock, is_unnamed) = (self.clock(), self.session.has_unnamed_clock);
        let key =
            PartitionKey { session: self.merger.session(self.session), context: None, tag: None };
        let partition = Partition {
            origins: vec![0],
            lacks_paths: true,
            edges: self.records,
            ..Partition::default()
        };
        self.merger.partition(key, partition)?;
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
