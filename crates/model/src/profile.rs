//! The profile itself: partitions, and the tables that they refer to.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Clock, Context, Error, Function, FunctionId, FunctionKind, Gaps, Measure, MeasureSet,
    Partition, PartitionKey, Result, Session, Source, Text, Totals,
};

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The clock that `ttot`, `tsub` and `tavg` report.
    pub clock: Clock,
    pub sessions: Vec<Session>,
    pub contexts: Vec<Context>,
    pub functions: Vec<Function>,
    pub partitions: Vec<(PartitionKey, Partition)>,
    /// The text of profiled lines, by file and line number.
    pub sources: BTreeMap<(Text, u32), Text>,
    pub gaps: Gaps,
    /// Whether the paths are logical ones, from [`Self::as_logical`] or [`Self::as_latency`].
    pub is_logical: bool,
    /// Whether [`Self::for_reading`] has subtracted the profiler's overhead.
    pub is_less_overhead: bool,
    /// Describes the selection that made this profile; empty if there was none. Not saved.
    pub narrowed_to: String,
}

impl Profile {
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id as usize]
    }

    /// Whether this profile came from [`Self::as_latency`].
    pub fn is_latency(&self) -> bool {
        self.functions.last().is_some_and(|it| it.kind == FunctionKind::Awaiting)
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

    /// [`Self::context_title`] with the context's id, to tell apart contexts of one name.
    pub fn numbered_context_title(&self, index: u32) -> String {
        format!("{} #{}", self.context_title(index), self.context(index).id)
    }

    /// A process that has cleared its stats or exec'd has several sessions, and counts once.
    pub fn process_count(&self) -> usize {
        self.sessions.iter().map(|it| (&it.host, it.pid)).collect::<BTreeSet<_>>().len()
    }

    /// If all of the work is tagged, the number of requests that it is of.
    pub fn recorded_requests(&self) -> Option<u128> {
        let count = self.block_totals().values().map(|it| it.recorded_blocks()).sum();
        (count > 0 && self.partitions.iter().all(|it| it.0.tag.is_some())).then_some(count)
    }

    /// The command of the first process.
    pub fn title(&self) -> String {
        let first = self.sessions.iter().min_by_key(|session| session.started_ns);
        let command = first.map(|it| it.command().to_string()).unwrap_or_default();
        if command.is_empty() { "Profile".into() } else { command }
    }

    /// The measures that at least one session does not have.
    pub fn absent(&self) -> MeasureSet {
        let mut absent = MeasureSet::default();
        for session in &self.sessions {
            absent.add(session.absent());
        }
        absent
    }

    /// Whether every session has the measure.
    pub fn has(&self, measure: Measure) -> bool {
        Totals::can_have(self.absent(), measure, self.clock)
    }

    /// False if a pstats file's times, which are stored as wall time, may be CPU time.
    pub fn is_wall_time_known(&self) -> bool {
        self.sessions.iter().all(|it| !it.has_unnamed_clock)
    }

    /// Why any of our own sessions lack the causes of waiting or the collector's time.
    pub fn cause_caveats(&self) -> Vec<String> {
        use Measure::{GcOwn, GilOwn, IoOwn};
        let mut caveats = BTreeSet::new();
        for session in self.sessions.iter().filter(|it| it.source == Source::YappiRs) {
            let what = match [GilOwn, IoOwn, GcOwn].map(|it| session.absent().has(it)) {
                [true, ..] => "the causes of waiting were",
                [_, true, _] => "how much of the waiting was I/O and how much preemption was",
                [.., true] => "the collector's time was",
                _ => continue,
            };
            let why = Some(session.why_lacking.to_string()).filter(|why| !why.is_empty());
            let why = why.unwrap_or("the profile is from an earlier release".into());
            caveats.insert(format!("{what} not recorded: {why}"));
        }
        caveats.into_iter().collect()
    }

    /// Warnings that the profile is empty, is a selection, or comes from another profiler.
    pub fn origin_caveats(&self) -> Vec<String> {
        use Measure::{Calls, CpuTotal, WallTotal};
        let mut caveats = Vec::new();
        if self.partitions.is_empty() {
            caveats.push("nothing was recorded".into());
        }
        if !self.narrowed_to.is_empty() {
            caveats.push(format!("this is part of a profile: only {}", self.narrowed_to));
        }
        if let Some(other) = self.sessions.iter().find(|it| it.source != Source::YappiRs) {
            let lacked = |(measure, name)| if self.has(measure) { "" } else { name };
            let measures =
                [(Calls, "counts, "), (WallTotal, "wall time, "), (CpuTotal, "CPU time, ")];
            let lacks = measures.map(lacked).concat();
            caveats.push(format!(
                "another profiler's {} file has no {lacks}threads, call paths or causes of waiting",
                other.source.name()
            ));
        }
        caveats
    }

    /// Refuses a measure that no session has.
    pub fn require_somewhere(&self, measure: Measure) -> Result<()> {
        let has = |it: &Session| Totals::can_have(it.absent(), measure, self.clock);
        match self.sessions.is_empty() || self.sessions.iter().any(has) {
            true => Ok(()),
            false => Err(Error::Usage(format!("this profile did not record {}", measure.name()))),
        }
    }

    /// The profile's clock, for a format that holds only one. Fails if a session lacks that time.
    pub fn single_clock(&self) -> Result<Clock> {
        match self.has(Measure::Total) {
            true => Ok(self.clock),
            false => {
                Err(Error::Usage(format!("some of the input has no {} time", self.clock.name())))
            }
        }
    }

    /// Whether the path budget was reached.
    pub fn has_overflow(&self) -> bool {
        let mut paths = self.partitions.iter().flat_map(|(_, partition)| &partition.paths);
        paths.any(|path| self.function(path.function).kind == FunctionKind::Overflow)
    }
}
