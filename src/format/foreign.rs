//! Builds a profile from another profiler's function and edge totals.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::objects::push;
use crate::error::{Error, Result};
use crate::profile::{
    Clock, Function, FunctionId, Level, Measures, Merger, NONE, Nesting, Profile, Record, Session,
    SessionId, Source, Strand, StrandKey,
};

const MOST_ENTRIES: usize = 3_000_000;

/// Times are in nanoseconds, on the file's one clock.
#[derive(Clone, Copy)]
pub struct Figures {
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
        let session =
            Session { id: SessionId(half(0) << 64 | half(1)), source, ..Session::default() };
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

    pub fn add_totals(&mut self, function: FunctionId, figures: Figures) -> Result<()> {
        self.add(NONE, function, figures, |function| Nesting { function, ..Nesting::UNCOUNTED })
    }

    pub fn add_edge(
        &mut self,
        caller: FunctionId,
        callee: FunctionId,
        figures: Figures,
    ) -> Result<()> {
        self.add(caller, callee, figures, |edge| Nesting { edge, ..Nesting::UNCOUNTED })
    }

    fn add(
        &mut self,
        link: FunctionId,
        function: FunctionId,
        figures: Figures,
        nesting: fn(Level) -> Nesting,
    ) -> Result<()> {
        let calls = figures.primitive_calls.min(figures.calls);
        let mut outermost = Measures { calls, ..Measures::default() };
        match self.clock() {
            Clock::Cpu => (outermost.cpu, outermost.cpu_self) = (figures.total, figures.own),
            Clock::Wall => (outermost.wall, outermost.wall_self) = (figures.total, figures.own),
        }
        let recursive = Measures { calls: figures.calls - calls, ..Measures::default() };
        for (level, measures) in [(Level::Outermost, outermost), (Level::Recursive, recursive)] {
            if !measures.is_zero() {
                push(
                    &mut self.records,
                    Record { link, function, nesting: nesting(level), measures },
                )?;
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        if self.session.source == Source::YstatCpu { Clock::Cpu } else { Clock::Wall }
    }

    pub fn finish(mut self) -> Result<Profile> {
        let clock = self.clock();
        let key =
            StrandKey { session: self.merger.session(self.session), context: None, tag: None };
        let strand = Strand {
            origins: vec![0],
            lacks_paths: true,
            edges: self.records,
            ..Strand::default()
        };
        self.merger.strand(key, strand)?;
        Ok(Profile { clock, ..self.merger.finish() })
    }
}
