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
    /// Whether the user asked to keep arguments. The first release does not say, and kept them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeps_arguments: Option<bool>,
    pub python: Text,
    /// Nanoseconds since the Unix epoch.
    pub started_ns: u64,
    /// What it recorded. The first files do not say, and have what their source always had.
    #[serde(default)]
    pub measures: Option<MeasureSet>,
    /// Whether its edges have only a count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_edge_times: bool,
    /// Whether what is kept as its wall time may be CPU time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unnamed_clock: bool,
    /// Why it lacks the causes of waiting or the collector's time, if it does and can say.
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub why_lacking: Text,
    #[serde(default, skip_serializing_if = "PartialFunctions::is_empty")]
    pub partial: PartialFunctions,
}

/// Measures that cannot be had, and why.
#[derive(Clone, Debug)]
pub struct Lack {
    pub measures: MeasureSet,
    pub why: Text,
}

impl Lack {
    pub fn of_causes(why: &str) -> Self {
        let stored = Cause::ALL.into_iter().filter(|&cause| cause != Cause::Preempted);
        Self { measures: stored.flat_map(|it| [it.own(), it.total()]).collect(), why: why.into() }
    }

    /// Being preempted is what the other causes leave, so it is absent too.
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

    pub fn by_choice() -> Self {
        let mut lack = Self::of_causes("they were turned off");
        lack.measures.add(Self::of_collections("").measures);
        lack
    }
}

impl Session {
    pub fn title(&self) -> String {
        format!("pid {} on {}", self.pid, self.host)
    }

    pub fn command(&self) -> Text {
        Text::new(&self.argv.iter().map(Text::as_bytes).collect::<Vec<_>>().join(&b' '))
    }

    /// How many of `argv` are its name, which is a script's or `-m` and a module's.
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

    /// The name of its script or its module.
    pub fn program(&self) -> Text {
        let path = self.argv.first().map_or(&[][..], Text::as_bytes);
        Text::new(path.strip_suffix(b"/__main__.py").unwrap_or(path)).file_name()
    }

    pub fn lacking(&self, lack: &Lack) -> Self {
        let mut absent = self.absent();
        absent.add(lack.measures);
        let why_lacking = self.why_lacking.clone().max(lack.why.clone());
        Self { measures: Some(absent.others()), why_lacking, ..self.clone() }
    }

    /// Another reading of the same session, which may have lost a measure between the two.
    pub fn and(&self, other: &Self) -> Self {
        let lack = |it: &Self| Lack { measures: it.absent(), why: it.why_lacking.clone() };
        let greater = self.lacking(&lack(other)).max(other.lacking(&lack(self)));
        greater.with_partial(&self.partial).with_partial(&other.partial)
    }

    pub fn with_partial(mut self, more: &PartialFunctions) -> Self {
        self.partial.add(more);
        self
    }

    /// The measures that it did not record.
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
