//! The plain findings: where the user's functions compute, wait, collect garbage and import.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use yrs_model::{FunctionId, Measure, NONE, TimeKind};

use super::basis::Basis;
use super::finding::{Evidence, Finding, Kind};
use super::operations;
use super::slices::Slice;
use super::survey::{Sums, Survey, time};

/// One function's time of one kind, including the library code that the function calls.
#[derive(Default)]
struct FunctionTimes {
    time: f64,
    callers: Sums<FunctionId>,
    /// Time by the library function called, or by the module imported.
    entries: Sums<FunctionId>,
    /// Time by the library function to name, for paths with none of the user's.
    libraries: Sums<FunctionId>,
    lines: Sums<u32>,
    /// By operation and line.
    operations: Sums<(FunctionId, u32)>,
    kinds: Sums<Option<TimeKind>>,
    partitions: Sums<usize>,
}

impl FunctionTimes {
    /// The operation with the most of the time, if that is enough to name, with its line and its time.
    fn main_operation(&self) -> Option<((FunctionId, u32), f64)> {
        self.operations.largest().filter(|it| it.1 > self.time / 3.0)
    }

    fn line(&self) -> Option<u32> {
        self.main_operation().map(|it| it.0.1).or(self.lines.majority()).filter(|&it| it != 0)
    }
}

pub struct TimeSpent<'a> {
    survey: &'a Survey<'a>,
    basis: &'a Basis<'a>,
    by_owner: IndexMap<(Kind, FunctionId), FunctionTimes, FxBuildHasher>,
}

impl<'a> TimeSpent<'a> {
    pub fn new(survey: &'a Survey<'a>, basis: &'a Basis<'a>, slices: &[Slice]) -> Self {
        let mut spent = Self { survey, basis, by_owner: IndexMap::default() };
        for slice in slices {
            spent.add(slice);
        }
        spent
    }

    fn add(&mut self, slice: &Slice) {
        let Slice { info, line, time, .. } = *slice;
        let kind = match slice.kind {
            TimeKind::Cpu => Some(Kind::Cpu),
            TimeKind::Gc => Some(Kind::Gc),
            TimeKind::Preempted => Some(Kind::Preempted),
            // These have a holder to blame.
            TimeKind::Gil | TimeKind::Lock | TimeKind::Queued | TimeKind::Loop => None,
            _ if slice.is_awaiting => Some(Kind::Await),
            TimeKind::Io => Some(Kind::Io),
            TimeKind::Sleep => Some(Kind::Sleep),
            TimeKind::Unknown => Some(Kind::Unknown),
        };
        let mut charge = |kind, owner, entry, line| {
            let sums = self.by_owner.entry((kind, owner)).or_default();
            sums.time += time;
            sums.callers.add(info.caller, time);
            sums.entries.add(entry, time);
            sums.libraries.add(info.library, time);
            sums.lines.add(line, time);
            if info.operation != NONE && kind != Kind::Imports {
                sums.operations.add((info.operation, line), time);
            }
            sums.partitions.add(slice.partition, time);
            sums.kinds.add(Some(slice.kind), time);
        };
        if let Some(import) = info.import.filter(|_| slice.kind != TimeKind::Preempted) {
            charge(Kind::Imports, import.importer, import.module, 0);
        }
        if let Some(kind) = kind.filter(|_| info.import.is_none_or(|it| it.is_in_function)) {
            charge(kind, info.owner, info.entry, line);
        }
    }

    fn subject(&self, owner: FunctionId, sums: &FunctionTimes) -> String {
        let library = sums.libraries.largest().map_or(NONE, |it| it.0);
        self.survey.subject_at(if owner == NONE { library } else { owner }, sums.line())
    }

    fn finding(
        &self,
        kind: Kind,
        owner: FunctionId,
        sums: &FunctionTimes,
        gain: f64,
        text: String,
    ) -> Finding {
        Finding::new(kind, self.survey.function(owner), gain, text)
            .at_line(sums.line())
            .in_tag(self.survey.main_tag(&sums.partitions))
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (FunctionId, &FunctionTimes)> + Clone {
        self.by_owner.iter().filter(move |(key, _)| key.0 == kind).map(|(key, it)| (key.1, it))
    }

    /// For a kind that is spread over a program. It names the function with the most.
    pub fn overall(&self, kind: Kind) -> Option<Finding> {
        let (owner, largest) = self.of_kind(kind).max_by(|a, b| a.1.time.total_cmp(&b.1.time))?;
        let gain: f64 = self.of_kind(kind).map(|it| it.1.time).sum();
        let name = self.subject(owner, largest);
        let place = match largest.time > gain * 0.9 {
            true => format!("in {name}"),
            false => format!("in all, {} of it in {name}", time(largest.time)),
        };
        let all = time(gain);
        let text = match kind {
            Kind::Gc => format!("The garbage collector took {all} {place}."),
            Kind::Preempted => format!(
                "Threads waited {all} for a processor {place}: the machine was busy, or a quota was used up."
            ),
            _ => format!("Imports took {all} {place}{}.", self.slowest_import(largest)),
        };
        Some(self.finding(kind, owner, largest, gain, text))
    }

    fn slowest_import(&self, sums: &FunctionTimes) -> String {
        let slowest = sums.entries.largest().and_then(|(module, spent)| {
            let name = self.survey.function(module)?.module_title();
            Some(format!("; the slowest was {name}, at {}", time(spent)))
        });
        slowest.unwrap_or_default()
    }

    /// `explained` gives how much of a function's time other findings account for.
    pub fn by_function(&self, explained: impl Fn(FunctionId) -> f64) -> Vec<Finding> {
        let mut found = Vec::new();
        for kind in [Kind::Cpu, Kind::Io, Kind::Sleep, Kind::Await, Kind::Unknown] {
            let by_owner =
                self.of_kind(kind).filter(|(_, it)| it.time >= kind.least(self.basis.whole));
            let before = found.len();
            for (owner, sums) in by_owner {
                let (gain, text) = (sums.time - explained(owner), self.sentence(kind, owner, sums));
                let mut finding = self.finding(kind, owner, sums, gain, text);
                if let Some(((id, _), _)) = sums.main_operation() {
                    finding.evidence =
                        Evidence::Operation(self.survey.profile.function(id).clone());
                }
                found.push(finding);
            }
            if kind == Kind::Cpu && found.len() == before {
                found.extend(self.spread());
            }
        }
        found
    }

    fn sentence(&self, kind: Kind, owner: FunctionId, sums: &FunctionTimes) -> String {
        let (survey, spent) = (self.survey, time(sums.time));
        let did = match (kind, sums.kinds.majority().flatten()) {
            (Kind::Cpu, _) => format!("computed for {spent}"),
            (Kind::Io, _) => format!("waited {spent} for I/O"),
            (Kind::Sleep, _) => format!("slept for {spent}"),
            (Kind::Await, Some(TimeKind::Io)) => format!("awaited I/O for {spent}"),
            (Kind::Await, Some(TimeKind::Sleep)) => format!("awaited a timer for {spent}"),
            (Kind::Await, _) => format!("awaited for {spent}"),
            _ => format!("waited {spent} with no cause seen"),
        };
        let entry = sums.entries.majority().filter(|&it| it != NONE && owner != NONE);
        let entry = entry.map(|it| format!(", mostly in {}", survey.callee(it)));
        let operation = sums.main_operation().map(|((id, _), spent)| {
            let part = if spent > sums.time / 2.0 {
                "mostly".into()
            } else {
                format!("{} of it", time(spent))
            };
            format!(", {part} in {}", operations::describe(survey, id, owner))
        });
        let entry = operation.or(entry);
        let caller = sums.callers.majority().and_then(|it| survey.function(it));
        let caller =
            caller.filter(|it| !it.is_module()).map(|it| format!(", called from {}", it.title()));
        let (entry, caller) = (entry.unwrap_or_default(), caller.unwrap_or_default());
        let comma = if caller.is_empty() { "" } else { "," };
        let mut subject = self.subject(owner, sums);
        if owner == NONE && sums.libraries.majority().is_none() {
            subject += " and other library code";
        }
        format!("{subject}{caller}{comma} {did}{entry} {}.", self.basis.share(sums.time))
    }

    /// For when no function stands out: the innermost function whose callees do most of the computing.
    fn spread(&self) -> Option<Finding> {
        let survey = self.survey;
        let mut gains = Sums::default();
        let partitions = survey.profile.partitions.iter().enumerate();
        for (index, (_, partition)) in
            partitions.filter(|it| !survey.has_requests || it.1.0.tag.is_some())
        {
            let mut beneath = vec![0.0; partition.paths.len()];
            for path in survey.paths_in(index).rev().filter(|it| it.info.import.is_none()) {
                let cpu = (path.get(Measure::CpuOwn) - path.get(Measure::GcOwn)).max(0.0);
                let gain =
                    beneath[path.index] + cpu * survey.share(path.info) * survey.weight(index);
                if let Some(above) = beneath.get_mut(path.record.link as usize) {
                    *above += gain;
                }
                let it = survey.functions.of(path.record.function);
                if it.is_own && path.record.nesting.function == Default::default() {
                    gains.add(it.whole, gain);
                }
            }
        }
        let owners =
            (0..survey.profile.functions.len() as FunctionId).map(|it| (it, gains.get(it)));
        let (owner, gain) =
            owners.filter(|it| it.1 > self.basis.whole * 0.4).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let (name, spent, share) = (survey.subject(owner), time(gain), self.basis.share(gain));
        let text = format!(
            "{name} and its callees computed for {spent} {share}; none of them stands out."
        );
        Some(Finding::new(Kind::Cpu, survey.function(owner), gain, text).shown_by(Evidence::Calls))
    }
}
