//! A session: one run of recording in one process.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Cause, Measure, MeasureSet, PartialFunctions, Text};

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
    /// Whether the user asked to keep arguments. `None` in files of the first release, which kept them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeps_arguments: Option<bool>,
    pub python: Text,
    /// Nanoseconds since the Unix epoch.
    pub started_ns: u64,
    /// The measures recorded. `None` in the earliest files, which have [`Source::first_measures`].
    #[serde(default)]
    pub measures: Option<MeasureSet>,
    /// Whether the session's edges have only a call count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_edge_times: bool,
    /// Whether the times stored as wall time may be CPU time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unnamed_clock: bool,
    /// Why the causes of waiting or the collector's time were not recorded, if known.
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub why_lacking: Text,
    #[serde(default, skip_serializing_if = "PartialFunctions::is_empty")]
    pub partial: PartialFunctions,
    /// Whether any of it was recorded under a budget, and so only in bursts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
}

/// Measures that cannot be recorded, and why.
#[derive(Clone, Debug)]
pub struct MissingMeasures {
    pub measures: MeasureSet,
    pub why: Text,
}

impl MissingMeasures {
    pub fn of_causes(why: &str) -> Self {
        let stored = Cause::ALL.into_iter().filter(|&cause| cause != Cause::Preempted);
        Self { measures: stored.flat_map(|it| [it.own(), it.total()]).collect(), why: why.into() }
    }

    /// Preemption is the remainder after the other causes, so it becomes absent along with I/O.
    pub fn of_run_delay() -> Self {
        let why = "the kernel's schedstat file could not be read".into();
        Self { measures: [Cause::Io.own(), Cause::Io.total()].into_iter().collect(), why }
    }

    pub fn of_collections(why: &str) -> Self {
        Self { measures: [Measure::GcOwn, Measure::GcTotal].into_iter().collect(), why: why.into() }
    }

    pub fn of_overhead() -> Self {
        let measures = [Measure::OverheadOwn, Measure::OverheadTotal].into_iter().collect();
        Self { measures, why: Text::default() }
    }

    /// The count of queries stands for all that is recorded of operations.
    pub fn of_operations() -> Self {
        Self { measures: [Measure::Queries].into_iter().collect(), why: Text::default() }
    }

    pub fn by_choice() -> Self {
        let mut lack = Self::of_causes("they were turned off");
        lack.measures.add(Self::of_collections("").measures);
        lack
    }
}

impl Session {
    pub const SAMPLE_NOTE: &str = "a budget recorded only in bursts: requests' counts and elapsed times are \
        exact, and figures marked + or [sampled] are only what the bursts saw";

    pub fn title(&self) -> String {
        format!("pid {} on {}", self.pid, self.host)
    }

    pub fn command(&self) -> Text {
        Text::new(&self.argv.iter().map(Text::as_bytes).collect::<Vec<_>>().join(&b' '))
    }

    /// How many words of `argv` name the program: a script, or `-m` and a module.
    fn words_in_name(&self) -> usize {
        1 + usize::from(self.argv.first().is_some_and(|it| it.as_bytes() == b"-m"))
    }

    pub fn has_unasked_arguments(&self) -> bool {
        self.keeps_arguments != Some(true) && self.argv.len() > self.words_in_name()
    }

    pub fn drop_unasked_arguments(&mut self) {
        if self.has_unasked_arguments() {
            self.argv.truncate(self.words_in_name());
        }
    }

    /// The name of the script or module that was run.
    pub fn program(&self) -> Text {
        let path = self.argv.get(self.words_in_name() - 1).map_or(&[][..], Text::as_bytes);
        Text::new(path.strip_suffix(b"/__main__.py").unwrap_or(path)).file_name()
    }

    pub fn lacking(&self, lack: &MissingMeasures) -> Self {
        let mut absent = self.absent();
        absent.add(lack.measures);
        let why_lacking = self.why_lacking.clone().max(lack.why.clone());
        Self { measures: Some(absent.others()), why_lacking, ..self.clone() }
    }

    /// Combines two readings of one session. The result has only the measures that both have.
    pub fn and(&self, other: &Self) -> Self {
        let lack =
            |it: &Self| MissingMeasures { measures: it.absent(), why: it.why_lacking.clone() };
        let greater = self.lacking(&lack(other)).max(other.lacking(&lack(self)));
        let is_sampled = self.is_sampled || other.is_sampled;
        Self { is_sampled, ..greater }.with_partial(&self.partial).with_partial(&other.partial)
    }

    pub fn with_partial(mut self, more: &PartialFunctions) -> Self {
        self.partial.add(more);
        self
    }

    /// The measures that were not recorded.
    pub fn absent(&self) -> MeasureSet {
        self.measures.unwrap_or_else(|| self.source.first_measures()).others()
    }

    pub fn absent_on_edges(&self) -> MeasureSet {
        let mut absent = self.absent();
        if self.lacks_edge_times {
            absent.add(MeasureSet::ALL.without(Measure::Calls));
        }
        absent
    }
}

/// What made a session's data.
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
    pub fn first_measures(self) -> MeasureSet {
        use Measure::*;
        let measures: &[Measure] = match self {
            Self::Pstats | Self::YstatWall => &[Calls, OnStack, WallOwn],
            Self::YstatCpu => &[Calls, CpuTotal, CpuOwn],
            Self::YappiRs => &[
                Calls, OnStack, CpuTotal, WallOwn, CpuOwn, MaxCall, Resumes, Awaited, MaxStep,
                Switches,
            ],
        };
        measures.iter().copied().collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::YappiRs => "yappi_rs",
            Self::Pstats => "pstats",
            Self::YstatCpu | Self::YstatWall => "ystat",
        }
    }
}
