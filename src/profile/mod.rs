//! The immutable result of profiling, and every statistic computed from it.
//!
//! A profile is a set of [`Strand`]s, one for each context and tag. Strands hold plain sums, so
//! merging is addition and filtering is a choice of strands. Function rows, edges, thread rows and
//! call trees are all views computed from them.

pub mod diff;
mod function;
pub mod groups;
pub mod lines;
mod merge;
pub mod query;
pub mod rows;
mod select;
pub mod sheet;
mod strand;
#[cfg(test)]
pub(crate) mod testing;
pub mod totals;
pub mod tree;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use function::{Function, FunctionKind};
pub use merge::Merger;
pub use select::{CodeFilter, Selection};
pub use strand::{Level, Line, Measures, NONE, Nesting, Record, Strand, StrandSum};

use crate::error::{Error, Result};
use crate::text::Text;

/// An index into a table of functions.
pub type FunctionId = u32;
/// Wide enough for both signed and unsigned 64-bit ids.
pub type ContextId = i128;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The clock that `ttot`, `tsub` and `tavg` report.
    pub clock: Clock,
    pub sessions: Vec<Session>,
    pub contexts: Vec<Context>,
    pub functions: Vec<Function>,
    pub strands: Vec<(StrandKey, Strand)>,
    /// The text of profiled lines, by file and line number.
    pub sources: BTreeMap<(Text, u32), Text>,
}

/// Whose work a strand holds. `session` and `context` index the profile's tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StrandKey {
    pub session: u32,
    /// `None` for files from other profilers, which do not tell threads apart.
    pub context: Option<u32>,
    pub tag: Option<Tag>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    #[default]
    Cpu,
    Wall,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SessionId(pub u128);

impl fmt::Display for SessionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:032x}", self.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub source: Source,
    pub host: Text,
    pub pid: u32,
    pub argv: Vec<Text>,
    pub python: Text,
    /// Nanoseconds since the Unix epoch.
    pub started_ns: u64,
}

/// What made a session's data, which decides the measures that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    YappiRs,
    Pstats,
    YstatCpu,
    YstatWall,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::YappiRs => "yappi_rs",
            Self::Pstats => "pstats",
            Self::YstatCpu | Self::YstatWall => "ystat",
        }
    }
}

/// A thread, a greenlet, or whatever the user's context id callback tells apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Context {
    pub session: u32,
    #[serde(with = "crate::format::wide_int")]
    pub id: ContextId,
    /// Counts renames. It orders descriptions of one context, so that a merge keeps the latest.
    pub revision: u32,
    pub kind: ContextKind,
    /// yappi's name: the class of the thread or greenlet, or what the name callback gave.
    pub name: Text,
    pub thread_name: Text,
    pub tid: u64,
    pub native_id: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContextKind {
    #[default]
    Thread,
    Greenlet,
    /// The sum of the oldest finished contexts.
    Folded,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Tag {
    Int(i128),
    Text(Text),
}

impl fmt::Display for Tag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

impl Profile {
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id as usize]
    }

    pub fn session(&self, index: u32) -> &Session {
        &self.sessions[index as usize]
    }

    pub fn context(&self, index: u32) -> &Context {
        &self.contexts[index as usize]
    }

    /// A context's name for reports, with its process if the profile has several.
    pub fn context_title(&self, index: u32) -> String {
        let context = self.context(index);
        match self.sessions.len() {
            1 => context.thread_name.to_string(),
            _ => format!("{} (pid {})", context.thread_name, self.session(context.session).pid),
        }
    }

    /// The measures that at least one session does not have.
    pub fn lacks(&self) -> totals::Lacks {
        let mut lacks = totals::Lacks::default();
        self.sessions.iter().for_each(|session| lacks.add(session.source.into()));
        lacks
    }

    /// The clock for a format that holds only one: the profile's own, which all its data must have.
    pub fn single_clock(&self) -> Result<Clock> {
        let lacks = self.lacks();
        match self.clock {
            Clock::Wall if !lacks.wall => Ok(Clock::Wall),
            Clock::Cpu if !lacks.cpu => Ok(Clock::Cpu),
            clock => Err(Error::Usage(format!("some of the input has no {} time", clock.name()))),
        }
    }

    /// Whether the path budget was reached.
    pub fn has_overflow(&self) -> bool {
        let mut paths = self.strands.iter().flat_map(|(_, strand)| &strand.paths);
        paths.any(|path| self.function(path.function).kind == FunctionKind::Overflow)
    }
}
