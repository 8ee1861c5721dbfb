//! The plain findings: where the user's functions compute, wait, collect garbage and import.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use yrs_model::{Cause, FunctionId, Measure, NONE};

use super::finding::{Finding, Kind};
use super::path_info::PathInfo;
use super::survey::{Sums, Survey, WeightedPath, time};

/// One function's time of one kind, including the library code that the function calls.
#[derive(Default)]
struct FunctionTimes {
    gain: f64,
    time: f64,
    callers: Sums<FunctionId>,
    /// Time by the library function called, or by the module imported.
    entries: Sums<FunctionId>,
}

pub struct TimeSpent<'a> {
    survey: &'a Survey<'a>,
    by_owner: IndexMap<(Kind, FunctionId), FunctionTimes, FxBuildHasher>,
    /// The total time that there is to gain, of every kind.
    pub whole: f64,
}

impl<'a> TimeSpent<'a> {
    pub fn new(survey: &'a Survey<'a>) -> Self {
        let mut spent = Self { survey, by_owner: IndexMap::default(), whole: 0.0 };
        for path in survey.paths() {
            spent.add_path(&path);
        }
        for (info, [_, awaiting], partition) in survey.critical_path() {
            if survey.counts_rest(info, partition) && survey.share_off_path(info).is_none() {
                spent.add(Kind::Await, info, awaiting, survey.share_on_path(info));
            }
        }
        spent
    }

    fn add_path(&mut self, path: &WeightedPath) {
        let (survey, info) = (self.survey, path.info);
        let (share, of_rest) = (survey.share(info), survey.share_of_rest(info, path.partition));
        let [cpu, gc] = [Measure::CpuOwn, Measure::GcOwn].map(|it| path.get(it));
        self.add(Kind::Cpu, info, (cpu - gc).max(0.0), share);
        self.add(Kind::Gc, info, gc, share);
        let [gil, lock, sleep, preempted, parked, io] = Cause::ALL.map(|it| path.get(it.own()));
        self.add(Kind::Preempted, info, preempted, share);
        self.add(Kind::Sleep, info, sleep, of_rest);
        self.add(Kind::Io, info, io, of_rest);
        let awaited = survey.share_off_path(info).map_or(0.0, |_| path.awaiting());
        self.add(Kind::Await, info, awaited, of_rest);
        // GIL and lock waits have their own rules, and waits of unrecorded cause have none. All count in
        // `whole`.
        let unexplained = path.get(Measure::WaitOwn) - gil - lock - sleep - preempted - parked - io;
        self.whole += gil * share + unexplained * of_rest;
        self.whole += if info.idle_state.is_idle() { 0.0 } else { lock * share };
    }

    fn add(&mut self, kind: Kind, info: PathInfo, time: f64, share: f64) {
        if time * share <= 0.0 {
            return;
        }
        self.whole += time * share;
        let mut charge = |kind, owner, entry| {
            let sums = self.by_owner.entry((kind, owner)).or_default();
            (sums.gain, sums.time) = (sums.gain + time * share, sums.time + time);
            sums.callers.add(info.caller, time);
            sums.entries.add(entry, time);
        };
        if let Some(import) = info.import {
            charge(Kind::Imports, import.importer, import.module);
        }
        if info.import.is_none_or(|it| it.is_in_function) {
            charge(kind, info.owner, info.entry);
        }
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (FunctionId, &FunctionTimes)> + Clone {
        self.by_owner.iter().filter(move |(key, _)| key.0 == kind).map(|(key, it)| (key.1, it))
    }

    /// One finding for each kind that is spread over a program, naming the function with the most.
    pub fn overall(&self) -> impl Iterator<Item = Finding> {
        [Kind::Gc, Kind::Imports, Kind::Preempted].into_iter().filter_map(|kind| {
            let by_owner = self.of_kind(kind);
            let (owner, largest) = by_owner.clone().max_by(|a, b| a.1.gain.total_cmp(&b.1.gain))?;
            let (gain, all) = by_owner.fold((0.0, 0.0), |sum, (_, it)| (sum.0 + it.gain, sum.1 + it.time));
            let name = self.survey.subject(owner).replace("Library code", "library code");
            let place = match largest.time > all * 0.9 {
                true => format!("in {name}"),
                false => format!("in all, {} of it in {name}", time(largest.time)),
            };
            let all = time(all);
            let text = match kind {
                Kind::Gc => format!("The garbage collector took {all} {place}."),
                Kind::Preempted => format!(
                    "Threads waited {all} for a processor {place}: the machine was busy, or a quota was used up."
                ),
                _ => format!("Imports took {all} {place}{}.", self.slowest_import(largest)),
            };
            Some(Finding::new(kind, self.survey.function(owner), gain, text))
        })
    }

    fn slowest_import(&self, sums: &FunctionTimes) -> String {
        let slowest = sums.entries.largest().and_then(|(module, spent)| {
            let name = self.survey.function(module)?.module_title();
            Some(format!("; the slowest was {name}, at {}", time(spent)))
        });
        slowest.unwrap_or_default()
    }

    /// `explained` gives how much of a function's time other findings account for.
    pub fn by_function(&self, explained: impl Fn(Kind, FunctionId) -> f64) -> Vec<Finding> {
        let mut found = Vec::new();
        for kind in [Kind::Cpu, Kind::Io, Kind::Sleep, Kind::Await] {
            let by_owner = self.of_kind(kind).filter(|(_, it)| it.gain >= kind.least(self.whole));
            let before = found.len();
            for (owner, sums) in by_owner {
                let gain = sums.gain - explained(kind, owner);
                let text = self.sentence(kind, owner, sums);
                found.push(Finding::new(kind, self.survey.function(owner), gain, text));
            }
            if kind == Kind::Cpu && found.len() == before {
                found.extend(self.spread());
            }
        }
        found
    }

    fn sentence(&self, kind: Kind, owner: FunctionId, sums: &FunctionTimes) -> String {
        let (survey, spent) = (self.survey, time(sums.time));
        let did = match kind {
            Kind::Cpu => format!("computed for {spent}"),
            Kind::Io => format!("waited {spent} for I/O"),
            Kind::Sleep => format!("slept for {spent}"),
            _ => format!("awaited for {spent}"),
        };
        let entry = sums.entries.majority().filter(|&it| it != NONE && owner != NONE);
        let entry = entry.map(|it| format!(", mostly in {}", survey.callee(it)));
        let caller = sums.callers.majority().and_then(|it| survey.function(it));
        let caller =
            caller.filter(|it| !it.is_module()).map(|it| format!(", called from {}", it.title()));
        let (entry, caller) = (entry.unwrap_or_default(), caller.unwrap_or_default());
        let comma = if caller.is_empty() { "" } else { "," };
        format!("{}{caller}{comma} {did}{entry}{}.", survey.subject(owner), self.cost(sums))
    }

    fn cost(&self, sums: &FunctionTimes) -> String {
        let percent = sums.gain * 100.0 / self.whole;
        let share = format!("({percent:.0}% of the time)");
        match sums.gain < sums.time * 0.8 {
            true => format!("; beside other work, that cost about {} {share}", time(sums.gain)),
            false => format!(" {share}"),
        }
    }

    /// For when no function stands out: the innermost function whose callees do most of the computing.
    fn spread(&self) -> Option<Finding> {
        let survey = self.survey;
        let (mut gains, mut times) = (Sums::default(), Sums::default());
        for (index, (_, partition)) in survey.profile.partitions.iter().enumerate() {
            let mut beneath = vec![(0.0, 0.0); partition.paths.len()];
            for path in survey.paths_in(index).rev().filter(|it| it.info.import.is_none()) {
                let cpu = (path.get(Measure::CpuOwn) - path.get(Measure::GcOwn)).max(0.0);
                let (gain, spent) = beneath[path.index];
                let (gain, spent) = (gain + cpu * survey.share(path.info), spent + cpu);
                if let Some(above) = beneath.get_mut(path.record.link as usize) {
                    *above = (above.0 + gain, above.1 + spent);
                }
                let it = survey.functions.of(path.record.function);
                if it.is_own && path.record.nesting.function == Default::default() {
                    gains.add(it.whole, gain);
                    times.add(it.whole, spent);
                }
            }
        }
        let owners =
            (0..survey.profile.functions.len() as FunctionId).map(|it| (it, gains.get(it)));
        let (owner, gain) =
            owners.filter(|it| it.1 > self.whole * 0.4).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let sums = FunctionTimes { gain, time: times.get(owner), ..FunctionTimes::default() };
        let (name, spent, cost) = (survey.subject(owner), time(sums.time), self.cost(&sums));
        let text =
            format!("{name} and its callees computed for {spent}{cost}; none of them stands out.");
        Some(Finding::new(Kind::Cpu, survey.function(owner), gain, text))
    }
}
