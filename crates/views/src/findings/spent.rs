//! The plain findings: where the user's functions compute, wait, collect garbage and import.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use yrs_model::{Cause, FunctionId, Measure, NONE};

use super::finding::{Finding, Kind};
use super::places::PathInfo;
use super::survey::{Sums, Survey, WeightedPath, time};

/// One function's time of one kind, with that of the library code that it calls.
#[derive(Default)]
struct FunctionTimes {
    gain: f64,
    time: f64,
    callers: Sums<FunctionId>,
    /// The library functions that it called, or the modules that it imported.
    entries: Sums<FunctionId>,
}

pub struct Spent<'a> {
    survey: &'a Survey<'a>,
    accounts: IndexMap<(Kind, FunctionId), FunctionTimes, FxBuildHasher>,
    /// The total time that there is to gain, of every kind.
    pub whole: f64,
}

impl<'a> Spent<'a> {
    pub fn new(survey: &'a Survey<'a>) -> Self {
        let mut spent = Self { survey, accounts: IndexMap::default(), whole: 0.0 };
        for visit in survey.visits() {
            spent.visit(&visit);
        }
        for (place, [_, awaiting], partition) in survey.critical_path() {
            if survey.counts_rest(place, partition) && survey.share_off_path(place).is_none() {
                spent.add(Kind::Await, place, awaiting, survey.share_on_path(place));
            }
        }
        spent
    }

    fn visit(&mut self, visit: &WeightedPath) {
        let (survey, place) = (self.survey, visit.place);
        let (share, of_rest) = (survey.share(place), survey.share_of_rest(place, visit.partition));
        let [cpu, gc] = [Measure::CpuOwn, Measure::GcOwn].map(|it| visit.get(it));
        self.add(Kind::Cpu, place, (cpu - gc).max(0.0), share);
        self.add(Kind::Gc, place, gc, share);
        let [gil, lock, sleep, preempted, parked, io] = Cause::ALL.map(|it| visit.get(it.own()));
        self.add(Kind::Preempted, place, preempted, share);
        self.add(Kind::Sleep, place, sleep, of_rest);
        self.add(Kind::Io, place, io, of_rest);
        let awaited = survey.share_off_path(place).map_or(0.0, |_| visit.awaiting());
        self.add(Kind::Await, place, awaited, of_rest);
        // Other rules have these, or nothing has: the causes may not have been recorded.
        let unexplained =
            visit.get(Measure::WaitOwn) - gil - lock - sleep - preempted - parked - io;
        self.whole += gil * share + unexplained * of_rest;
        self.whole += if place.idle_state.is_idle() { 0.0 } else { lock * share };
    }

    fn add(&mut self, kind: Kind, place: PathInfo, time: f64, share: f64) {
        if time * share <= 0.0 {
            return;
        }
        self.whole += time * share;
        let mut book = |kind, owner, entry| {
            let account = self.accounts.entry((kind, owner)).or_default();
            (account.gain, account.time) = (account.gain + time * share, account.time + time);
            account.callers.add(place.caller, time);
            account.entries.add(entry, time);
        };
        if let Some(import) = place.import {
            book(Kind::Imports, import.importer, import.module);
        }
        if place.import.is_none_or(|it| it.is_in_function) {
            book(kind, place.owner, place.entry);
        }
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (FunctionId, &FunctionTimes)> + Clone {
        self.accounts.iter().filter(move |(key, _)| key.0 == kind).map(|(key, it)| (key.1, it))
    }

    /// One for each of the kinds that are spread over a program, naming the function that has most.
    pub fn overall(&self) -> impl Iterator<Item = Finding> {
        [Kind::Gc, Kind::Imports, Kind::Preempted].into_iter().filter_map(|kind| {
            let accounts = self.of_kind(kind);
            let (owner, largest) = accounts.clone().max_by(|a, b| a.1.gain.total_cmp(&b.1.gain))?;
            let (gain, all) = accounts.fold((0.0, 0.0), |sum, (_, it)| (sum.0 + it.gain, sum.1 + it.time));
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

    fn slowest_import(&self, account: &FunctionTimes) -> String {
        let slowest = account.entries.largest().and_then(|(module, spent)| {
            let name = self.survey.function(module)?.module_title();
            Some(format!("; the slowest was {name}, at {}", time(spent)))
        });
        slowest.unwrap_or_default()
    }

    /// `explained` gives how much of a function's time other findings account for.
    pub fn by_function(&self, explained: impl Fn(Kind, FunctionId) -> f64) -> Vec<Finding> {
        let mut found = Vec::new();
        for kind in [Kind::Cpu, Kind::Io, Kind::Sleep, Kind::Await] {
            let accounts = self.of_kind(kind).filter(|(_, it)| it.gain >= kind.least(self.whole));
            let before = found.len();
            for (owner, account) in accounts {
                let gain = account.gain - explained(kind, owner);
                let text = self.sentence(kind, owner, account);
                found.push(Finding::new(kind, self.survey.function(owner), gain, text));
            }
            if kind == Kind::Cpu && found.len() == before {
                found.extend(self.spread());
            }
        }
        found
    }

    fn sentence(&self, kind: Kind, owner: FunctionId, account: &FunctionTimes) -> String {
        let (survey, spent) = (self.survey, time(account.time));
        let did = match kind {
            Kind::Cpu => format!("computed for {spent}"),
            Kind::Io => format!("waited {spent} for I/O"),
            Kind::Sleep => format!("slept for {spent}"),
            _ => format!("awaited for {spent}"),
        };
        let entry = account.entries.main().filter(|&it| it != NONE && owner != NONE);
        let entry = entry.map(|it| format!(", mostly in {}", survey.callee(it)));
        let caller = account.callers.main().and_then(|it| survey.function(it));
        let caller =
            caller.filter(|it| !it.is_module()).map(|it| format!(", called from {}", it.title()));
        let (entry, caller) = (entry.unwrap_or_default(), caller.unwrap_or_default());
        let comma = if caller.is_empty() { "" } else { "," };
        format!("{}{caller}{comma} {did}{entry}{}.", survey.subject(owner), self.cost(account))
    }

    fn cost(&self, account: &FunctionTimes) -> String {
        let percent = account.gain * 100.0 / self.whole;
        let share = format!("({percent:.0}% of the time)");
        match account.gain < account.time * 0.8 {
            true => format!("; beside other work, that cost about {} {share}", time(account.gain)),
            false => format!(" {share}"),
        }
    }

    /// Where no function stands out, the innermost one whose callees have most of the computing.
    fn spread(&self) -> Option<Finding> {
        let survey = self.survey;
        let (mut gains, mut times) = (Sums::default(), Sums::default());
        for (index, (_, partition)) in survey.profile.partitions.iter().enumerate() {
            let mut beneath = vec![(0.0, 0.0); partition.paths.len()];
            for visit in survey.visits_in(index).rev().filter(|it| it.place.import.is_none()) {
                let cpu = (visit.get(Measure::CpuOwn) - visit.get(Measure::GcOwn)).max(0.0);
                let (gain, spent) = beneath[visit.index];
                let (gain, spent) = (gain + cpu * survey.share(visit.place), spent + cpu);
                if let Some(above) = beneath.get_mut(visit.record.link as usize) {
                    *above = (above.0 + gain, above.1 + spent);
                }
                let it = survey.atlas.of(visit.record.function);
                if it.is_own && visit.record.nesting.function == Default::default() {
                    gains.add(it.whole, gain);
                    times.add(it.whole, spent);
                }
            }
        }
        let owners =
            (0..survey.profile.functions.len() as FunctionId).map(|it| (it, gains.get(it)));
        let (owner, gain) =
            owners.filter(|it| it.1 > self.whole * 0.4).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let account = FunctionTimes { gain, time: times.get(owner), ..FunctionTimes::default() };
        let (name, spent, cost) = (survey.subject(owner), time(account.time), self.cost(&account));
        let text =
            format!("{name} and its callees computed for {spent}{cost}; none of them stands out.");
        Some(Finding::new(Kind::Cpu, survey.function(owner), gain, text))
    }
}
