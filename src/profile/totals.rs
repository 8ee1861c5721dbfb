//! The measures that users see, and the one place that defines each of them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Level, Line, Measures, Source};
use crate::error::Error;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Calls,
    PrimitiveCalls,
    Resumes,
    Total,
    Own,
    Average,
    WallTotal,
    WallOwn,
    CpuTotal,
    CpuOwn,
    WaitTotal,
    WaitOwn,
    Awaited,
    MaxCall,
    MaxStep,
}

impl Measure {
    pub const ALL: [(&str, Self); 15] = [
        ("ncall", Self::Calls),
        ("nactualcall", Self::PrimitiveCalls),
        ("nresume", Self::Resumes),
        ("ttot", Self::Total),
        ("tsub", Self::Own),
        ("tavg", Self::Average),
        ("wall_ttot", Self::WallTotal),
        ("wall_tsub", Self::WallOwn),
        ("cpu_ttot", Self::CpuTotal),
        ("cpu_tsub", Self::CpuOwn),
        ("wait_ttot", Self::WaitTotal),
        ("wait_tsub", Self::WaitOwn),
        ("await_ttot", Self::Awaited),
        ("tmax", Self::MaxCall),
        ("max_step", Self::MaxStep),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|&(_, measure)| measure)
    }

    pub fn is_count(self) -> bool {
        matches!(self, Self::Calls | Self::PrimitiveCalls | Self::Resumes)
    }
}

impl FromStr for Measure {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::named(name).ok_or_else(|| {
            let names = Self::ALL.map(|(name, _)| name).join(", ");
            Error::Usage(format!("unknown measure {name:?}; choose from {names}"))
        })
    }
}

/// Which kinds of measure some of the summed data does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lacks {
    pub wall: bool,
    pub cpu: bool,
}

impl Lacks {
    pub fn add(&mut self, other: Self) {
        self.wall |= other.wall;
        self.cpu |= other.cpu;
    }
}

impl From<Source> for Lacks {
    fn from(source: Source) -> Self {
        let cpu = matches!(source, Source::Pstats | Source::YstatWall);
        Self { wall: source == Source::YstatCpu, cpu }
    }
}

/// A sum of records. 128 bits, so that no number of 64-bit records can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u128,
    pub primitive_calls: u128,
    pub resumes: u128,
    /// On the stack: awaiting is not included.
    pub wall: u128,
    pub cpu: u128,
    pub wall_self: u128,
    pub cpu_self: u128,
    pub awaited: u128,
    pub max_call: u64,
    pub max_step: u64,
    pub lacks: Lacks,
}

impl Totals {
    pub fn add_record(&mut self, measures: &Measures, level: Level) {
        self.calls += u128::from(measures.calls);
        self.resumes += u128::from(measures.resumes);
        self.wall_self += u128::from(measures.wall_self);
        self.cpu_self += u128::from(measures.cpu_self);
        self.max_call = self.max_call.max(measures.max_call);
        self.max_step = self.max_step.max(measures.max_step);
        if level == Level::Outermost {
            self.primitive_calls += u128::from(measures.calls);
            self.wall += u128::from(measures.wall);
            self.cpu += u128::from(measures.cpu);
            self.awaited += u128::from(measures.awaited);
        }
    }

    pub fn add_line(&mut self, line: &Line) {
        let Line { hits: calls, wall, cpu, awaited, .. } = *line;
        self.add_record(
            &Measures { calls, wall, cpu, awaited, ..Measures::default() },
            Level::Outermost,
        );
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.primitive_calls += other.primitive_calls;
        self.resumes += other.resumes;
        self.wall += other.wall;
        self.cpu += other.cpu;
        self.wall_self += other.wall_self;
        self.cpu_self += other.cpu_self;
        self.awaited += other.awaited;
        self.max_call = self.max_call.max(other.max_call);
        self.max_step = self.max_step.max(other.max_step);
        self.lacks.add(other.lacks);
    }

    /// A count or nanoseconds; `None` if any of the data lacks the measure.
    pub fn get(&self, measure: Measure, clock: Clock) -> Option<u128> {
        use Measure::*;
        let (wall, cpu) = (!self.lacks.wall, !self.lacks.cpu);
        // Only our own recorder has both clocks, and only it has the finer measures.
        let ours = wall && cpu;
        let (present, value) = match (measure, clock) {
            (Calls, _) => (true, self.calls),
            (PrimitiveCalls, _) => (true, self.primitive_calls),
            (Resumes, _) => (ours, self.resumes),
            (WallTotal, _) | (Total, Clock::Wall) => (wall, self.wall + self.awaited),
            (WallOwn, _) | (Own, Clock::Wall) => (wall, self.wall_self),
            (CpuTotal, _) | (Total, Clock::Cpu) => (cpu, self.cpu),
            (CpuOwn, _) | (Own, Clock::Cpu) => (cpu, self.cpu_self),
            (Average, _) => (true, self.get(Total, clock)? / self.calls.max(1)),
            (WaitTotal, _) => (ours, self.wall.saturating_sub(self.cpu)),
            (WaitOwn, _) => (ours, self.wall_self.saturating_sub(self.cpu_self)),
            (Awaited, _) => (ours, self.awaited),
            (MaxCall, _) => (ours, self.max_call.into()),
            (MaxStep, _) => (ours, self.max_step.into()),
        };
        present.then_some(value)
    }

    /// A time in seconds, unrounded.
    pub fn seconds(&self, measure: Measure, clock: Clock) -> Option<f64> {
        if measure == Measure::Average {
            return Some(self.seconds(Measure::Total, clock)? / self.calls.max(1) as f64);
        }
        self.get(measure, clock).map(seconds)
    }
}

pub fn seconds(nanoseconds: u128) -> f64 {
    nanoseconds as f64 / 1e9
}
