//! Weighs each call path by how much of its time anybody was waiting for.
//!
//! Eight jobs that run side by side cost the time of one, and a job that ends before its sibling costs
//! none. So each kind of work has a share: its time on the critical path, over all of its time.

use rustc_hash::FxHashMap;
use yrs_model::{
    Cause, Clock, CodeFilter, Function, FunctionId, IdleState, Measure, NONE, Profile, Record,
    Spent, Totals,
};

use super::path_info::{FunctionTable, PathInfo, PathInfos};
use super::stages::{Pipeline, Stage, pipeline};

/// The summed times of all threads, jobs or tasks that run one function, without idle waiting.
#[derive(Clone, Copy, Default)]
struct Work {
    on_stack: f64,
    /// The part of `on_stack` in which a long-lived call slept or was blocked.
    resting: f64,
    /// Time on the critical path of whoever started the work.
    awaited: f64,
    /// Time on the work's own critical path, where nobody waited for the work.
    unawaited: f64,
    /// The time that long-lived calls spent suspended on the critical path.
    suspended: f64,
    awaiting: f64,
    /// The part of `awaiting` on any critical path. Concurrent awaits count once.
    awaiting_on_path: f64,
}

impl Work {
    fn share(&self, of: f64) -> f64 {
        (of / self.on_stack.max(1.0)).min(1.0)
    }
}

/// One call path's record in one partition, with its classification.
pub struct WeightedPath<'a> {
    pub partition: usize,
    pub index: usize,
    pub record: &'a Record,
    pub info: PathInfo,
    totals: Totals,
}

impl WeightedPath<'_> {
    /// Zero if the measure was not recorded.
    pub fn get(&self, measure: Measure) -> f64 {
        self.totals.get(measure, Clock::Wall).unwrap_or(0) as f64
    }

    pub fn awaiting(&self) -> f64 {
        self.get(Measure::AwaitedOwn) + self.get(Cause::Parked.own())
    }

    /// Asleep, or blocked on something that no other thread holds.
    pub fn resting(&self) -> f64 {
        [Cause::Sleep, Cause::Io, Cause::Parked].map(|it| self.get(it.own())).iter().sum()
    }
}

pub struct Survey<'a> {
    pub profile: &'a Profile,
    pub filter: &'a CodeFilter,
    pub functions: FunctionTable,
    /// By partition.
    pub infos: Vec<PathInfos>,
    works: FxHashMap<FunctionId, Work>,
    pipeline: Option<Pipeline>,
    has_latency: bool,
    /// Whether long-lived waits only keep the program alive while other work goes on, as in a server.
    pub is_kept_alive: bool,
    has_own_code: bool,
}

impl<'a> Survey<'a> {
    pub fn new(profile: &'a Profile, filter: &'a CodeFilter) -> Self {
        let functions = FunctionTable::new(profile, filter);
        let mut survey = Self {
            infos: profile.partitions.iter().map(|it| functions.infos(&it.1)).collect(),
            has_own_code: (0..profile.functions.len() as u32).any(|id| functions.of(id).is_own),
            has_latency: profile.has(Measure::AwaitedOwn),
            works: FxHashMap::default(),
            pipeline: None,
            is_kept_alive: false,
            profile,
            filter,
            functions,
        };
        survey.works = survey.sum_works();
        survey.is_kept_alive = survey.has_requests()
            || survey.has_work_beside_its_waits()
            || survey.has_work_beside_older_waits();
        survey.pipeline = pipeline(&survey.stages()).filter(|_| !survey.is_kept_alive);
        survey
    }

    fn stages(&self) -> FxHashMap<FunctionId, Stage> {
        let mut stages: FxHashMap<FunctionId, Stage> = FxHashMap::default();
        for path in self.paths().filter(|it| self.functions.is_long_lived(it.info.work)) {
            let (info, it) = (path.info, self.functions.of(path.record.function));
            let stage = stages.entry(info.work).or_default();
            stage.feeds |= it.is_producer;
            stage.workers += if it.whole == info.work { path.get(Measure::Calls) } else { 0.0 };
            let times = [Measure::WallOwn, Measure::OverheadOwn, Measure::AwaitedOwn];
            let time: f64 = times.map(|it| path.get(it)).iter().sum();
            stage.busy += if info.idle_state.is_idle() { 0.0 } else { time };
        }
        for (info, [on_stack, awaiting], ..) in self.latencies().filter(|it| !it.0.is_unawaited) {
            let Some(stage) = stages.get_mut(&info.work) else { continue };
            if info.idle_state == IdleState::Expecting {
                stage.starved_on_path += on_stack + awaiting;
            } else if !info.idle_state.is_idle() {
                stage.busy_on_path += on_stack + awaiting;
            }
        }
        stages
    }

    fn sum_works(&self) -> FxHashMap<FunctionId, Work> {
        let mut works: FxHashMap<FunctionId, Work> = FxHashMap::default();
        for path in self.paths().filter(|it| !it.info.idle_state.is_idle()) {
            let work = works.entry(path.info.work).or_default();
            // On the critical path, a parked greenlet is awaiting.
            let parked = path.get(Cause::Parked.own());
            work.on_stack += path.get(Measure::WallOwn) + path.get(Measure::OverheadOwn) - parked;
            work.awaiting += path.awaiting();
            work.resting += if path.info.is_long_lived { path.resting() - parked } else { 0.0 };
        }
        for (info, [on_stack, awaiting], ..) in self.critical_path() {
            let work = works.entry(info.work).or_default();
            work.awaiting_on_path += awaiting;
            if info.is_unawaited {
                work.unawaited += on_stack;
            } else {
                work.awaited += on_stack;
                work.suspended += if info.is_long_lived { awaiting } else { 0.0 };
            }
        }
        works
    }

    /// Whether the tagged blocks are requests. Blocks that a script enters or awaits are just its steps.
    fn has_requests(&self) -> bool {
        let blocks = self.profile.partitions.iter().map(|(_, it)| it.values[Measure::Blocks]);
        let untagged = self.profile.partitions.iter().filter(|(key, _)| key.tag.is_none());
        let mut in_started_work = Sums::default();
        for path in self.paths().filter(|it| self.is_tagged(it.partition)) {
            in_started_work.add(path.info.work != NONE, path.get(Measure::WallOwn));
        }
        let partitions = self.profile.partitions.iter().zip(&self.infos);
        let mut paths =
            partitions.flat_map(|(it, of)| it.1.logical_paths.iter().zip(&of.logical_paths));
        let are_awaited =
            paths.any(|(it, info)| it.latency[Spent::InTag] > 0 && !info.is_unawaited);
        blocks.fold(0, u64::saturating_add) > 2
            && untagged.count() > 0
            && in_started_work.majority() == Some(true)
            && !are_awaited
    }

    fn has_work_beside_its_waits(&self) -> bool {
        let (mut waits, mut beside) = (0.0, 0.0);
        for (&id, work) in &self.works {
            let its_waits = work.resting * work.share(work.awaited) + work.suspended;
            waits += its_waits;
            let off_path = work.on_stack - work.awaited;
            let spare = if self.functions.is_long_lived(id) { off_path } else { work.unawaited };
            // Threads that all do the same, waiting included, do not keep each other alive.
            beside +=
                if its_waits > work.awaited / 20.0 { 0.0 } else { (spare - work.resting).max(0.0) };
        }
        let awaits = self.paths().filter(|it| self.functions.is_long_lived(it.info.work));
        let awaits = awaits.filter(|it| !it.info.is_long_lived && !it.info.idle_state.is_idle());
        let all: f64 = awaits.map(|it| it.awaiting()).sum();
        let on_path = self.critical_path().filter(|(it, ..)| !it.is_long_lived && !it.is_unawaited);
        beside += (all - on_path.map(|(_, [_, awaiting], ..)| awaiting).sum::<f64>()).max(0.0);
        waits > beside / 20.0 && beside > waits / 2.0
    }

    /// As [`Self::has_work_beside_its_waits`], for threads that were running before recording began, so that
    /// none is known to wait for another.
    fn has_work_beside_older_waits(&self) -> bool {
        let (mut waits, mut works, mut has_older) = (Sums::default(), Sums::default(), false);
        for path in self.paths().filter(|it| !it.info.idle_state.is_idle()) {
            let key = &self.profile.partitions[path.partition].0;
            let is_pacing = path.info.is_long_lived && key.tag.is_none();
            let rest = if is_pacing { path.resting() } else { 0.0 };
            has_older |= rest > 0.0 && path.info.work == NONE && path.get(Measure::Calls) == 0.0;
            waits.add((key.session, key.context), rest);
            works.add((key.session, key.context), path.get(Measure::WallOwn) - rest);
        }
        let beside = works.iter().filter(|&(thread, work)| waits.get(thread) < work / 20.0);
        let longest_wait = waits.largest().map_or(0.0, |it| it.1);
        has_older && beside.map(|it| it.1).sum::<f64>() > longest_wait / 20.0
    }

    fn is_tagged(&self, partition: usize) -> bool {
        self.profile.partitions[partition].0.tag.is_some()
    }

    pub fn paths(&self) -> impl Iterator<Item = WeightedPath<'a>> {
        (0..self.profile.partitions.len()).flat_map(|partition| self.paths_in(partition))
    }

    pub fn paths_in(&self, partition: usize) -> impl DoubleEndedIterator<Item = WeightedPath<'a>> {
        let (key, records) = &self.profile.partitions[partition];
        let absent = self.profile.session(key.session).absent();
        let paths = records.paths.iter().zip(&self.infos[partition].paths);
        paths.enumerate().map(move |(index, (record, &info))| {
            let totals = Totals { absent, ..record.totals() };
            WeightedPath { partition, index, record, info, totals }
        })
    }

    /// As [`Self::latencies`], for the paths that are not idle.
    pub fn critical_path(&self) -> impl Iterator<Item = (PathInfo, [f64; 2], usize)> {
        self.latencies().filter(|(info, ..)| !info.idle_state.is_idle())
    }

    /// For each logical path: its critical-path time on the stack and awaiting, and its partition.
    fn latencies(&self) -> impl Iterator<Item = (PathInfo, [f64; 2], usize)> {
        let partitions = self.profile.partitions.iter().zip(&self.infos).enumerate();
        partitions.flat_map(|(index, ((_, partition), infos))| {
            partition.logical_paths.iter().zip(&infos.logical_paths).map(move |(it, &info)| {
                let times = [Spent::OnStack, Spent::Awaiting].map(|how| it.latency[how] as f64);
                (info, times, index)
            })
        })
    }

    /// Whether this work counts in full, since it is what the program is kept alive for.
    fn is_served(&self, info: PathInfo) -> bool {
        self.is_kept_alive && self.functions.is_long_lived(info.work)
    }

    /// The share of work that counts even off the critical path: served work, or the slowest stage.
    pub fn share_off_path(&self, info: PathInfo) -> Option<f64> {
        let slowest = self.pipeline.filter(|it| it.slowest == info.work);
        slowest.map(|it| it.slowest_share).or(self.is_served(info).then_some(1.0))
    }

    /// The fraction of a path's time on the critical path that there is to gain.
    pub fn share_on_path(&self, info: PathInfo) -> f64 {
        self.pipeline.filter(|it| it.last == info.work).map_or(1.0, |it| it.last_share)
    }

    /// The fraction of a path's time that there is to gain.
    pub fn share(&self, info: PathInfo) -> f64 {
        self.share_by(info, |work| work.share(work.awaited + work.unawaited))
    }

    /// As [`Self::share`], for the path's awaits.
    pub fn share_of_awaiting(&self, info: PathInfo) -> f64 {
        self.share_by(info, |work| (work.awaiting_on_path / work.awaiting.max(1.0)).min(1.0))
    }

    /// `on_path` gives the fraction of a work's time that is on the critical path.
    fn share_by(&self, info: PathInfo, on_path: impl Fn(&Work) -> f64) -> f64 {
        let on_path = self.works.get(&info.work).filter(|_| self.has_latency).map_or(1.0, on_path);
        self.share_off_path(info).unwrap_or(on_path * self.share_on_path(info))
    }

    /// Whether a path's sleeping, blocking and awaiting can have delayed anything.
    pub fn counts_rest(&self, info: PathInfo, partition: usize) -> bool {
        let is_pacing = info.is_long_lived && (self.is_kept_alive || info.is_unawaited);
        let is_unowned = info.owner == NONE && self.has_own_code;
        !info.idle_state.is_idle() && (self.is_tagged(partition) || !is_pacing && !is_unowned)
    }

    /// As [`Self::share`], for the path's sleeping, blocking and awaiting.
    pub fn share_of_rest(&self, info: PathInfo, partition: usize) -> f64 {
        if !self.counts_rest(info, partition) {
            0.0
        } else if info.is_long_lived && !self.is_tagged(partition) {
            self.share_by(info, |work| work.share(work.awaited))
        } else {
            self.share(info)
        }
    }

    /// How long anybody waited for this work.
    pub fn latency(&self, work: FunctionId) -> Option<f64> {
        self.works.get(&work).filter(|_| self.has_latency).map(|it| it.awaited + it.unawaited)
    }

    pub fn function(&self, id: FunctionId) -> Option<Function> {
        self.profile.functions.get(id as usize).map(Function::without_instance)
    }

    /// A function's name and location, as the subject of a sentence.
    pub fn subject(&self, id: FunctionId) -> String {
        self.function(id).map_or("Library code".into(), |it| named(&it, it.line))
    }

    /// A function's name, with its module if it belongs to a library.
    pub fn callee(&self, id: FunctionId) -> String {
        match self.function(id) {
            Some(it)
                if it.is_python() && !self.functions.of(id).is_own && !it.module.is_empty() =>
            {
                format!("{}.{}", it.module, it.name())
            }
            found => found.map(|it| it.title()).unwrap_or_default(),
        }
    }
}

pub fn named(function: &Function, line: u32) -> String {
    format!("{} ({})", function.title(), Function { line, ..function.clone() }.location())
}

pub fn time(nanoseconds: f64) -> String {
    crate::units::duration(nanoseconds as u128)
}

/// Sums by key, in order of insertion.
#[derive(Default)]
pub struct Sums<K>(indexmap::IndexMap<K, f64, rustc_hash::FxBuildHasher>);

impl<K: std::hash::Hash + Eq + Copy> Sums<K> {
    pub fn add(&mut self, key: K, amount: f64) {
        *self.0.entry(key).or_default() += amount;
    }

    pub fn get(&self, key: K) -> f64 {
        self.0.get(&key).copied().unwrap_or(0.0)
    }

    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, f64)> {
        self.0.iter().map(|(&key, &sum)| (key, sum))
    }

    pub fn largest(&self) -> Option<(K, f64)> {
        self.iter().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The key with more than half of the total, if any.
    pub fn majority(&self) -> Option<K> {
        self.largest().filter(|(_, sum)| *sum > self.total() / 2.0).map(|(key, _)| key)
    }
}
