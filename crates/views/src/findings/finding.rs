//! A finding, and the threshold for reporting each kind.

use rustc_hash::FxHashSet;
use yrs_model::{Function, FunctionId, Grouping, Tag};

use crate::shell::{Inputs, option};

pub const MILLISECOND: f64 = 1e6;
pub const LEAST_STALL_MS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Gil,
    Lock,
    Blocking,
    Queued,
    Imports,
    Repeated,
    Sequential,
    Imbalance,
    Cpu,
    Gc,
    Io,
    Sleep,
    Await,
    Unknown,
    Outlier,
    Preempted,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The smallest gain worth reporting, in nanoseconds, in a program that has `whole` to gain in all. Kinds
    /// that every program has a little of get a higher threshold.
    pub(super) fn least(self, whole: f64) -> f64 {
        let (share, milliseconds) = match self {
            Self::Cpu | Self::Io | Self::Sleep | Self::Await | Self::Unknown => (0.1, 10.0),
            Self::Blocking => (0.02, 20.0),
            Self::Lock | Self::Queued => (0.1, 20.0),
            Self::Gil => (0.15, 20.0),
            Self::Gc | Self::Imbalance => (0.15, 50.0),
            Self::Repeated => (0.25, 20.0),
            Self::Sequential | Self::Outlier => (0.25, 50.0),
            Self::Imports | Self::Preempted => (0.25, 100.0),
        };
        (whole * share).max(milliseconds * MILLISECOND)
    }
}

/// The view that bears a finding out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    Breakdown,
    Operation(Function),
    /// Who held the GIL and threads' locks.
    Holders,
    Stalls,
    Latency,
    /// The call paths beneath the finding's function.
    Calls,
    /// The same with every frame of a library, for the counts of those.
    LibraryCalls,
    Imports,
    Groups(Grouping),
    SlowestRequests,
    LongestCalls,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    /// `None` where none of the user's code is involved.
    pub function: Option<Function>,
    pub line: Option<u32>,
    /// An estimate of the nanoseconds to be gained.
    pub gain: f64,
    pub text: String,
    pub evidence: Evidence,
    /// In a service, the tag in whose work the evidence is strongest.
    pub tag: Option<Tag>,
    /// The functions whose CPU or waiting time this finding explains, so that it is not reported twice.
    pub(super) explains: FxHashSet<FunctionId>,
}

impl Finding {
    pub(super) fn new(kind: Kind, function: Option<Function>, gain: f64, text: String) -> Self {
        let evidence = match kind {
            Kind::Blocking => Evidence::Stalls,
            Kind::Imports => Evidence::Imports,
            Kind::Sequential => Evidence::Latency,
            _ => Evidence::Breakdown,
        };
        let (line, explains) = (function.as_ref().map(|it| it.line), FxHashSet::default());
        Self { kind, function, line, gain, text, evidence, tag: None, explains }
    }

    pub(super) fn shown_by(self, evidence: Evidence) -> Self {
        Self { evidence, ..self }
    }

    pub(super) fn in_tag(self, tag: Option<Tag>) -> Self {
        Self { tag, ..self }
    }

    pub(super) fn explaining(self, functions: impl IntoIterator<Item = FunctionId>) -> Self {
        Self { explains: functions.into_iter().collect(), ..self }
    }

    pub(super) fn at_line(self, line: Option<u32>) -> Self {
        Self { line: self.line.map(|first| line.unwrap_or(first)), ..self }
    }

    /// How much of `function`'s time this finding explains.
    pub(super) fn explained(&self, function: FunctionId) -> f64 {
        if self.explains.contains(&function) { self.gain } else { 0.0 }
    }

    /// The command that shows the evidence.
    pub fn command(&self, inputs: &Inputs) -> String {
        let narrowed = self.tag.as_ref().map(|it| inputs.with_tag(it.to_string()));
        narrowed.as_ref().unwrap_or(inputs).show(&self.view_options())
    }

    fn view_options(&self) -> String {
        let focus = || match &self.function {
            None => "--by package".into(),
            Some(it) if it.name().starts_with("<") => option("focus", &it.location()),
            Some(it) => option("focus", &it.title()),
        };
        match &self.evidence {
            // A script's breakdown is of its main thread, and may not have another thread's or process's part.
            Evidence::Breakdown if self.tag.is_none() => match self.kind {
                Kind::Cpu | Kind::Io | Kind::Sleep => focus(),
                Kind::Await => "--latency".into(),
                Kind::Gc => "--by function --sort gc".into(),
                Kind::Preempted => "--waits".into(),
                _ => "--breakdown".into(),
            },
            Evidence::Breakdown => "--breakdown".into(),
            Evidence::Operation(_) => "--by operation".into(),
            Evidence::Holders => "--waits".into(),
            Evidence::Stalls => format!("--blocking {LEAST_STALL_MS}ms"),
            Evidence::Latency => "--latency".into(),
            Evidence::Calls => focus(),
            Evidence::LibraryCalls => focus() + " --unfold",
            Evidence::Imports => "--imports".into(),
            Evidence::Groups(Grouping::Process) => "--by process".into(),
            Evidence::Groups(_) => "--by thread".into(),
            Evidence::SlowestRequests => "--slowest 1".into(),
            Evidence::LongestCalls => "--by function --mine --sort tmax".into(),
        }
    }
}
