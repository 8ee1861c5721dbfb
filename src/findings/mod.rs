//! What a profile comes to: the few things most worth looking at, each as a sentence.
//!
//! The [`Survey`] gives every moment to one of the user's functions, and weighs it by how much of it
//! anybody was waiting for. Each rule sums those weights in its own way.

mod held;
mod patterns;
mod places;
mod spent;
mod survey;

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::profile::{CodeFilter, Function, FunctionId, Profile};
use survey::Survey;

const MOST_FINDINGS: usize = 5;
const MILLISECOND: f64 = 1e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Gil,
    Lock,
    Blocking,
    Imports,
    Repeated,
    Imbalance,
    Cpu,
    Gc,
    Io,
    Sleep,
    Await,
    Preempted,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The gain in nanoseconds that makes a finding, in a program that has `whole` to gain. Any
    /// program has a little of some kinds, so those need more.
    fn least(self, whole: f64) -> f64 {
        let (share, milliseconds) = match self {
            Self::Cpu | Self::Io | Self::Sleep | Self::Await => (0.1, 10.0),
            Self::Blocking => (0.02, 20.0),
            Self::Lock => (0.1, 20.0),
            Self::Gil | Self::Gc | Self::Imbalance => (0.15, 50.0),
            Self::Repeated => (0.25, 20.0),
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
    /// Those of `yrs show` that say more, quoted for a shell.
    pub options: String,
    /// The functions whose plain computing or waiting this is the reason for.
    explains: FxHashSet<FunctionId>,
}

impl Finding {
    fn new(kind: Kind, function: Option<&Function>, gain: f64, text: String) -> Self {
        let options = match (kind, function) {
            (Kind::Gil | Kind::Lock | Kind::Preempted, _) => "--waits".into(),
            (Kind::Blocking, _) => format!("--blocking {}ms", patterns::LEAST_STALL_MS),
            (Kind::Imports, _) => "--imports".into(),
            (Kind::Imbalance, _) => "--by thread".into(),
            (Kind::Gc, _) => "--by function --sort gc".into(),
            (Kind::Await, _) => "--latency".into(),
            (_, None) => "--by package".into(),
            (_, Some(it)) if it.name().starts_with("<") => focus_on(&it.location()),
            (_, Some(it)) => focus_on(&it.title()),
        };
        let line = function.map(|it| it.line);
        let (function, explains) = (function.cloned(), FxHashSet::default());
        Self { kind, function, line, gain, text, options, explains }
    }

    fn explaining(self, functions: impl IntoIterator<Item = FunctionId>) -> Self {
        Self { explains: functions.into_iter().collect(), ..self }
    }

    /// A blocked event loop also lengthens the awaiting of every other task.
    fn is_reason_for(&self, kind: Kind, function: FunctionId) -> bool {
        self.explains.contains(&function) || (self.kind, kind) == (Kind::Blocking, Kind::Await)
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

/// The largest gain first. The filter's packages, if it has any, are taken as the user's own code.
pub fn find(profile: &Arc<Profile>, filter: &CodeFilter) -> Vec<Finding> {
    let profile = profile.for_reading(false);
    let survey = Survey::new(&profile, filter);
    let spent = spent::Spent::new(&survey);
    let is_enough = |it: &Finding| it.gain >= it.kind.least(spent.whole());
    let mut found = [held::findings(&survey), patterns::findings(&survey, spent.whole())].concat();
    found.extend(spent.overall());
    found.retain(is_enough);
    let explained = |kind, function| {
        let reasons = found.iter().filter(|it| it.is_reason_for(kind, function));
        reasons.map(|it| it.gain).sum::<f64>()
    };
    let plain: Vec<_> = spent.by_function(explained).into_iter().filter(is_enough).collect();
    found.extend(plain);
    found.sort_by_key(|it| (Reverse(it.gain as u128), it.kind));
    found.truncate(MOST_FINDINGS);
    found
}

/// What to say in their place.
pub fn why_none(profile: &Profile) -> String {
    match profile.missing_paths() {
        Some(why) => format!("No findings, since they need call paths: {why}."),
        None if profile.strands.is_empty() => "No findings: nothing was recorded.".into(),
        None => "No findings: nothing took long enough to stand out.".into(),
    }
}
