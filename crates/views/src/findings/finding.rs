//! A finding, and the threshold for reporting each kind.

use rustc_hash::FxHashSet;
use yrs_model::{Function, FunctionId};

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

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    /// `None` where none of the user's code is involved.
    pub function: Option<Function>,
    pub line: Option<u32>,
    /// An estimate of the nanoseconds to be gained.
    pub gain: f64,
    pub text: String,
    /// The options of `yrs show` that give details, quoted for a shell.
    pub options: String,
    /// The functions whose CPU or waiting time this finding explains, so that it is not reported twice.
    pub(super) explains: FxHashSet<FunctionId>,
}

impl Finding {
    pub(super) fn new(kind: Kind, function: Option<Function>, gain: f64, text: String) -> Self {
        let options = match (kind, &function) {
            (Kind::Gil | Kind::Preempted, _) => "--waits".into(),
            (Kind::Lock | Kind::Queued | Kind::Unknown, _) => "--breakdown".into(),
            (Kind::Blocking, _) => format!("--blocking {LEAST_STALL_MS}ms"),
            (Kind::Outlier, _) => "--by tag".into(),
            (Kind::Imports, _) => "--imports".into(),
            (Kind::Gc, _) => "--by function --sort gc".into(),
            (Kind::Await | Kind::Sequential, _) => "--latency".into(),
            (_, None) => "--by package".into(),
            (_, Some(it)) if it.name().starts_with("<") => focus_on(&it.location()),
            (_, Some(it)) => focus_on(&it.title()),
        };
        let (line, explains) = (function.as_ref().map(|it| it.line), FxHashSet::default());
        Self { kind, function, line, gain, text, options, explains }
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

    pub fn command(&self, inputs: &str) -> String {
        format!("yrs show {inputs} {}", self.options)
    }
}

fn focus_on(name: &str) -> String {
    match name.chars().all(|c| c.is_alphanumeric() || "_.:/".contains(c)) {
        true => format!("--focus {name}"),
        false => format!("--focus='{}'", name.replace('\'', r"'\''")),
    }
}
