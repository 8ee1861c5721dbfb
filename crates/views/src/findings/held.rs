//! Findings that name who held the GIL, a lock, a worker or an event loop.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{Cause, Function, FunctionId, Measure, NONE, StackTrace, Tag, TimeKind};

use super::basis::Basis;
use super::finding::{Evidence, Finding, Kind};
use super::path_info::is_own;
use super::slices::Slice;
use super::survey::{Sums, Survey, named, time};
use crate::units::plural;

/// The waits that one of the user's functions is to blame for.
#[derive(Default)]
struct Holding {
    gain: f64,
    /// The time waited by each thread, keyed by session and context.
    threads: Sums<(u32, Option<u32>)>,
    /// The time waited in each partition.
    partitions: Sums<usize>,
    /// The part of `gain` for which threads were blocked, and not tasks suspended.
    blocked: f64,
    lines: Sums<Option<u32>>,
    callers: Sums<FunctionId>,
    /// By owner, line, and the library function that it called.
    waiters: Sums<(FunctionId, u32, FunctionId)>,
    /// By the holder's tag, as an index into `tags`.
    by_tag: Sums<usize>,
    tags: IndexSet<Option<Tag>, FxBuildHasher>,
    /// The library function to name, for a holder that ran none of the user's.
    library: Option<Function>,
    /// The time for which the GIL was held by callees that are not in the profile, since their work was filtered out.
    absent: IndexMap<Function, f64, FxBuildHasher>,
}

impl Holding {
    /// The number of waiting threads, as text. Threads with under 5% of the longest wait are not counted.
    fn waiting_threads(&self) -> String {
        let least = self.threads.largest().map_or(0.0, |it| it.1) / 20.0;
        plural(self.threads.iter().filter(|it| it.1 >= least).count(), "thread")
    }
}

type Holdings = IndexMap<FunctionId, Holding, FxBuildHasher>;

pub struct Blamer<'a> {
    survey: &'a Survey<'a>,
    basis: &'a Basis<'a>,
    ids: FxHashMap<Function, FunctionId>,
}

/// A stack trace reduced to the user's own functions, innermost first.
struct OwnStack {
    path: Vec<FunctionId>,
}

impl OwnStack {
    fn at(&self, depth: usize) -> FunctionId {
        self.path.get(depth).copied().unwrap_or(NONE)
    }
}

impl<'a> Blamer<'a> {
    pub fn new(survey: &'a Survey<'a>, basis: &'a Basis<'a>) -> Self {
        let functions = 0..survey.profile.functions.len() as FunctionId;
        let own = functions.filter(|&id| survey.functions.of(id).is_own);
        let ids = own.filter_map(|id| Some((survey.function(id)?, survey.functions.of(id).whole)));
        Self { survey, basis, ids: ids.collect() }
    }

    fn own(&self, stack_trace: Option<&StackTrace>) -> OwnStack {
        let functions = stack_trace.iter().flat_map(|stack_trace| stack_trace.path().iter().rev());
        let functions = functions.filter(|it| is_own(it, self.survey.filter));
        OwnStack { path: functions.filter_map(|it| self.ids.get(&**it).copied()).collect() }
    }

    /// Sums the waits for the GIL by holder. Blame for the `excused` functions passes to their callers.
    fn holdings(&self, excused: &[FunctionId]) -> Holdings {
        let survey = self.survey;
        let mut holdings = Holdings::default();
        let partitions = survey.profile.partitions.iter().enumerate();
        for (index, (key, partition)) in partitions.filter(|it| !it.1.1.contention.is_empty()) {
            let (mut times, mut gains) = (Sums::default(), Sums::default());
            let counts = !survey.has_requests || key.tag.is_some();
            for path in survey.paths_in(index) {
                let (waited, info) = (path.get(Cause::Gil.own()), path.info);
                for owner in [Some(info.owner), None] {
                    times.add(owner, waited);
                    gains.add(owner, if counts { waited * survey.share(info) } else { 0.0 });
                }
            }
            for (blame, tally) in
                partition.contention.iter().filter(|(it, _)| it.cause == Cause::Gil)
            {
                let held_at = blame.holder.as_ref().and_then(|it| it.stack_trace.as_deref());
                let (waiter, mut holder) = (self.own(blame.waiter.as_deref()), self.own(held_at));
                while holder.path.len() > 1 && excused.contains(&holder.at(0)) {
                    holder.path.remove(0);
                }
                let owner = Some(waiter.at(0)).filter(|&it| times.get(Some(it)) > 0.0);
                let waited = tally.time as f64;
                let holding = holdings.entry(holder.at(0)).or_default();
                holding.gain += waited * gains.get(owner) / times.get(owner).max(1.0);
                holding.threads.add((key.session, key.context), waited);
                holding.partitions.add(index, if counts { waited } else { 0.0 });
                let mut path = held_at.iter().flat_map(|it| it.path().iter().rev());
                match path
                    .find(|it| is_own(it, survey.filter))
                    .filter(|it| !self.ids.contains_key(&***it))
                {
                    Some(it) => *holding.absent.entry(Function::clone(it)).or_default() += waited,
                    None => holding.callers.add(holder.at(1), waited),
                }
                holding.library =
                    holding.library.take().or(held_at.map(|it| it.function().clone()));
            }
        }
        for holding in holdings.values_mut() {
            holding.gain = holding.gain.max(self.starvation(holding));
        }
        holdings
    }

    /// The waits of a kind, by the function that is to blame. That need not be in the profile, if its work was filtered out.
    fn by_holder(&self, kind: TimeKind) -> IndexMap<Option<Function>, Holding, FxBuildHasher> {
        let mut holdings = IndexMap::<_, Holding, _>::default();
        for slice in self.basis.slices.iter().filter(|it| it.kind == kind) {
            let Slice { info, line, holder, time, .. } = *slice;
            let held_at = holder.and_then(|it| it.stack_trace.as_deref());
            let mut own = held_at
                .iter()
                .flat_map(|it| it.path().iter().rev())
                .filter(|it| is_own(it, self.survey.filter));
            let (function, caller) = (own.next().map(|it| Function::clone(it)), own.next());
            let line_held = held_at
                .filter(|it| Some(it.function()) == function.as_ref())
                .and_then(StackTrace::line);
            let holding = holdings.entry(function).or_default();
            holding.gain += time;
            holding.blocked += if slice.is_awaiting { 0.0 } else { time };
            holding.partitions.add(slice.partition, time);
            holding.lines.add(line_held, time);
            holding
                .callers
                .add(caller.and_then(|it| self.ids.get(&**it)).copied().unwrap_or(NONE), time);
            let waiter = if info.owner == NONE {
                (info.library, 0, NONE)
            } else {
                (info.owner, line, info.entry)
            };
            holding.waiters.add(waiter, time);
            let tag = holding.tags.insert_full(holder.and_then(|it| it.tag.clone())).0;
            holding.by_tag.add(tag, time);
            holding.library = holding.library.take().or(held_at.map(|it| it.function().clone()));
        }
        holdings
    }

    /// The longest wait of a thread that waited for over half its time. This counts even off the critical
    /// path, which follows the holder if that is stopped and joined only once the waiters are done.
    fn starvation(&self, holding: &Holding) -> f64 {
        let is_starved =
            |&(thread, waited): &(_, f64)| waited > self.survey.thread_times.get(thread) / 2.0;
        holding.threads.iter().filter(is_starved).map(|it| it.1).fold(0.0, f64::max)
    }

    fn finding(
        &self,
        kind: Kind,
        function: Option<Function>,
        holding: &Holding,
        did: String,
    ) -> Finding {
        let line =
            holding.lines.largest().and_then(|it| it.0).or(function.as_ref().map(|it| it.line));
        let subject = match (function.as_ref().zip(line), &holding.library) {
            (Some((it, line)), _) => named(it, line),
            (None, Some(library)) => format!("{} of {}", library.name(), library.package()),
            (None, None) => "Code that was not seen".into(),
        };
        let caller = holding.callers.majority().and_then(|it| self.survey.function(it));
        let caller = caller.filter(|it| !it.is_module() && Some(it) != function.as_ref());
        let caller = caller.map(|it| format!(", called from {},", it.title()));
        let tag = holding
            .by_tag
            .majority()
            .and_then(|at| holding.tags[at].as_ref())
            .map(|it| format!(", in {it},"));
        let text = format!("{subject}{} {did}.", tag.or(caller).unwrap_or_default());
        let id = function.as_ref().and_then(|it| self.ids.get(it)).copied();
        self.with_evidence(Finding::new(kind, function, holding.gain, text), holding)
            .at_line(line)
            .explaining(id)
    }

    /// A request's breakdown has all of its waits. A script's has those of one thread, so its locks have their own table.
    fn with_evidence(&self, found: Finding, holding: &Holding) -> Finding {
        let tag = self.survey.main_tag(&holding.partitions);
        let is_between_threads =
            found.kind == Kind::Lock && tag.is_none() && holding.blocked > holding.gain / 2.0;
        let evidence = if is_between_threads || found.kind == Kind::Gil {
            Evidence::Holders
        } else {
            Evidence::Breakdown
        };
        found.shown_by(evidence).in_tag(tag)
    }

    /// Findings about the waits for a lock, or for a worker.
    pub fn findings(&self, kind: TimeKind) -> Vec<Finding> {
        let (found, verb, thing) = match kind {
            TimeKind::Lock => (Kind::Lock, "held", "a lock or something from a pool"),
            _ => (Kind::Queued, "occupied", "a worker"),
        };
        let finding = |(function, holding): (Option<Function>, Holding)| {
            let (waited, share) = (time(holding.gain), self.basis.share(holding.gain));
            let (waiter, line, entry) = holding.waiters.largest()?.0;
            let line = Some(line).filter(|&it| it != 0);
            let name = self.survey.subject_at(waiter, line);
            let entry = if entry == NONE {
                String::new()
            } else {
                format!(" in {}", self.survey.callee(entry))
            };
            let is_alone = holding.waiters.largest()?.1 > holding.gain * 0.9;
            let others = if is_alone { "" } else { " and others" };
            if function.is_none() && holding.library.is_none() {
                let text = format!(
                    "{name}{others} waited {waited} for {thing}{entry} {share}; what had it was not seen."
                );
                let own = self.survey.function(waiter).filter(|it| is_own(it, self.survey.filter));
                let found = Finding::new(found, own, holding.gain, text).at_line(line);
                return Some(self.with_evidence(found, &holding));
            }
            let did = format!(
                "{verb} {thing} while {name}{others} waited {waited} for it{entry} {share}"
            );
            Some(self.finding(found, function, &holding, did))
        };
        self.by_holder(kind).into_iter().filter_map(finding).collect()
    }

    /// Adds the waits for an event loop to the findings about stalls, or makes new ones if the stalls were filtered out.
    /// Returns the waiting that is left, which was for short steps.
    pub fn add_waits_for_loops(&self, stalls: &mut Vec<Finding>) -> f64 {
        let mut left = 0.0;
        for (function, holding) in self.by_holder(TimeKind::Loop) {
            let (waited, share) = (time(holding.gain), self.basis.share(holding.gain));
            let is_filtered_out = function.as_ref().is_some_and(|it| !self.has_stalled(it));
            match stalls.iter_mut().find(|it| function.is_some() && it.function == function) {
                Some(known) => {
                    known.gain = known.gain.max(holding.gain);
                    known.text += &format!(" Other work waited {waited} for it {share}.");
                }
                None if is_filtered_out && holding.gain > self.basis.whole / 10.0 => {
                    let did = format!(
                        "kept the event loop busy while this work waited {waited} for it {share}"
                    );
                    stalls.push(self.finding(Kind::Blocking, function, &holding, did));
                }
                None => left += holding.gain,
            }
        }
        left
    }

    fn has_stalled(&self, function: &Function) -> bool {
        let (id, mut partitions) =
            (self.ids.get(function), self.survey.profile.partitions.iter().zip(&self.survey.infos));
        partitions.any(|((_, it), infos)| {
            it.stalls.keys().any(|key| Some(&infos.logical_paths[key.0 as usize].owner) == id)
        })
    }

    /// The GIL's holder is sampled only on release, which in regular work can fall in the same brief function
    /// every time. So a function that ran for much less time than a thread waited is excused.
    fn gil_holdings(&self) -> Holdings {
        let mut ran = Sums::default();
        for path in self.survey.paths() {
            let time = path.get(Measure::CpuTotal) + path.get(Measure::OverheadTotal);
            let time = time + path.get(Cause::Preempted.total());
            ran.add(self.survey.functions.of(path.record.function).whole, time);
        }
        let mut excused = Vec::new();
        loop {
            let (holdings, before) = (self.holdings(&excused), excused.len());
            for (&id, holding) in &holdings {
                let longest = holding.threads.largest().map_or(0.0, |it| it.1);
                if ran.get(id) < longest * 0.7 && !excused.contains(&id) {
                    excused.push(id);
                }
            }
            if excused.len() == before {
                return holdings;
            }
        }
    }

    pub fn gil(&self) -> Option<Finding> {
        let holdings = self.gil_holdings();
        let (&id, largest) = holdings.iter().max_by(|a, b| a.1.gain.total_cmp(&b.1.gain))?;
        let (waited, all) =
            (largest.threads.total(), holdings.values().map(|it| it.threads.total()).sum::<f64>());
        let threads = largest.waiting_threads();
        let mut did = format!("held the GIL while {threads} waited {} for it", time(waited));
        if waited < all * 0.9 {
            did += &format!("; other code caused {} more of such waiting", time(all - waited));
        }
        let gain = holdings.values().map(|it| it.gain).sum();
        let absent = largest.absent.iter().find(|it| *it.1 > waited / 2.0).map(|it| it.0.clone());
        let function = absent.or_else(|| self.survey.function(id));
        Some(Finding { gain, ..self.finding(Kind::Gil, function, largest, did) })
    }
}
