//! Weighs each call path by how much of its time anybody was waiting for.
//!
//! Eight jobs that run side by side cost the time of one, and a job that ends before its sibling costs
//! none. So each kind of work has a share: its time on the critical path, over all of its time.

use rustc_hash::FxHashMap;
use yrs_model::{
    Cause, Clock, CodeFilter, Function, FunctionId, IdleState, Measure, NONE, Profile, Record,
    Spent, Totals,
};

use super::places::{Atlas, PathInfo, PathInfos};
use super::stages::{Pipeline, Stage, pipeline};

/// The times of all work with one function, idle waiting apart.
#[derive(Clone, Copy, Default)]
struct Work {
    on_stack: f64,
    /// The part of that in which a lifelong call slept or was blocked.
    resting: f64,
    /// On the critical path of whoever started it.
    awaited: f64,
    /// On a path of its own.
    unawaited: f64,
    /// What lifelong calls spent suspended on the critical path.
    suspended: f64,
    awaiting: f64,
    /// The part of that on any critical path. Tasks that await side by side have it once.
    awaiting_on_path: f64,
}

impl Work {
    fn share(&self, of: f64) -> f64 {
        (of / self.on_stack.max(1.0)).min(1.0)
    }
}

/// One record of a path.
pub struct WeightedPath<'a> {
    pub partition: usize,
    pub index: usize,
    pub record: &'a Record,
    pub place: PathInfo,
    totals: Totals,
}

impl WeightedPath<'_> {
    /// Zero if it was not recorded.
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
    pub atlas: Atlas,
    /// By partition.
    pub places: Vec<PathInfos>,
    works: FxHashMap<FunctionId, Work>,
    pipeline: Option<Pipeline>,
    has_latency: bool,
    /// The lifelong waits only keep the program alive while other work goes on.
    pub is_kept_alive: bool,
    has_own_code: bool,
}

impl<'a> Survey<'a> {
    pub fn new(profile: &'a Profile, filter: &'a CodeFilter) -> Self {
        let atlas = Atlas::new(profile, filter);
        let mut survey = Self {
            places: profile.partitions.iter().map(|it| atlas.places(&it.1)).collect(),
            has_own_code: (0..profile.functions.len() as u32).any(|id| atlas.of(id).is_own),
            has_latency: profile.has(Measure::AwaitedOwn),
            works: FxHashMap::default(),
            pipeline: None,
            is_kept_alive: false,
            profile,
            filter,
            atlas,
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
        for visit in self.visits().filter(|it| self.atlas.is_lifelong(it.place.work)) {
            let (place, it) = (visit.place, self.atlas.of(visit.record.function));
            let stage = stages.entry(place.work).or_default();
            stage.feeds |= it.is_producer;
            stage.workers += if it.whole == place.work { visit.get(Measure::Calls) } else { 0.0 };
            let times = [Measure::WallOwn, Measure::OverheadOwn, Measure::AwaitedOwn];
            let time: f64 = times.map(|it| visit.get(it)).iter().sum();
            stage.busy += if place.idle_state.is_idle() { 0.0 } else { time };
        }
        for (place, [on_stack, awaiting], ..) in self.latencies().filter(|it| !it.0.is_unawaited) {
            let Some(stage) = stages.get_mut(&place.work) else { continue };
            if place.idle_state == IdleState::Expecting {
                stage.starved_on_path += on_stack + awaiting;
            } else if !place.idle_state.is_idle() {
                stage.busy_on_path += on_stack + awaiting;
            }
        }
        stages
    }

    fn sum_works(&self) -> FxHashMap<FunctionId, Work> {
        let mut works: FxHashMap<FunctionId, Work> = FxHashMap::default();
        for visit in self.visits().filter(|it| !it.place.idle_state.is_idle()) {
            let work = works.entry(visit.place.work).or_default();
            // On the critical path, a parked greenlet is awaiting.
            let parked = visit.get(Cause::Parked.own());
            work.on_stack += visit.get(Measure::WallOwn) + visit.get(Measure::OverheadOwn) - parked;
            work.awaiting += visit.awaiting();
            work.resting += if visit.place.is_lifelong { visit.resting() - parked } else { 0.0 };
        }
        for (place, [on_stack, awaiting], ..) in self.critical_path() {
            let work = works.entry(place.work).or_default();
            work.awaiting_on_path += awaiting;
            if place.is_unawaited {
                work.unawaited += on_stack;
            } else {
                work.awaited += on_stack;
                work.suspended += if place.is_lifelong { awaiting } else { 0.0 };
            }
        }
        works
    }

    /// Blocks that a script enters itself, or waits for, are just some of its steps.
    fn has_requests(&self) -> bool {
        let blocks = self.profile.partitions.iter().map(|(_, it)| it.values[Measure::Blocks]);
        let untagged = self.profile.partitions.iter().filter(|(key, _)| key.tag.is_none());
        let mut in_started_work = Sums::default();
        for visit in self.visits().filter(|it| self.is_tagged(it.partition)) {
            in_started_work.add(visit.place.work != NONE, visit.get(Measure::WallOwn));
        }
        let partitions = self.profile.partitions.iter().zip(&self.places);
        let mut paths =
            partitions.flat_map(|(it, of)| it.1.logical_paths.iter().zip(&of.logical_paths));
        let are_awaited =
            paths.any(|(it, place)| it.latency[Spent::InTag] > 0 && !place.is_unawaited);
        blocks.fold(0, u64::saturating_add) > 2
            && untagged.count() > 0
            && in_started_work.main() == Some(true)
            && !are_awaited
    }

    fn has_work_beside_its_waits(&self) -> bool {
        let (mut waits, mut beside) = (0.0, 0.0);
        for (&id, work) in &self.works {
            let its_waits = work.resting * work.share(work.awaited) + work.suspended;
            waits += its_waits;
            let off_path = work.on_stack - work.awaited;
            let spare = if self.atlas.is_lifelong(id) { off_path } else { work.unawaited };
            // Threads that all do the same, waiting included, do not keep each other alive.
            beside +=
                if its_waits > work.awaited / 20.0 { 0.0 } else { (spare - work.resting).max(0.0) };
        }
        let awaits = self.visits().filter(|it| self.atlas.is_lifelong(it.place.work));
        let awaits = awaits.filter(|it| !it.place.is_lifelong && !it.place.idle_state.is_idle());
        let all: f64 = awaits.map(|it| it.awaiting()).sum();
        let on_path = self.critical_path().filter(|(it, ..)| !it.is_lifelong && !it.is_unawaited);
        beside += (all - on_path.map(|(_, [_, awaiting], ..)| awaiting).sum::<f64>()).max(0.0);
        waits > beside / 20.0 && beside > waits / 2.0
    }

    /// The same, where the threads were running before recording began, so that none is known to wait
    /// for another.
    fn has_work_beside_older_waits(&self) -> bool {
        let (mut waits, mut works, mut has_older) = (Sums::default(), Sums::default(), false);
        for visit in self.visits().filter(|it| !it.place.idle_state.is_idle()) {
            let key = &self.profile.partitions[visit.partition].0;
            let is_pacing = visit.place.is_lifelong && key.tag.is_none();
            let rest = if is_pacing { visit.resting() } else { 0.0 };
            has_older |= rest > 0.0 && visit.place.work == NONE && visit.get(Measure::Calls) == 0.0;
            waits.add((key.session, key.context), rest);
            works.add((key.session, key.context), visit.get(Measure::WallOwn) - rest);
        }
        let beside = works.iter().filter(|&(thread, work)| waits.get(thread) < work / 20.0);
        let longest_wait = waits.largest().map_or(0.0, |it| it.1);
        has_older && beside.map(|it| it.1).sum::<f64>() > longest_wait / 20.0
    }

    fn is_tagged(&self, partition: usize) -> bool {
        self.profile.partitions[partition].0.tag.is_some()
    }

    pub fn visits(&self) -> impl Iterator<Item = WeightedPath<'a>> {
        (0..self.profile.partitions.len()).flat_map(|partition| self.visits_in(partition))
    }

    pub fn visits_in(&self, partition: usize) -> impl DoubleEndedIterator<Item = WeightedPath<'a>> {
        let (key, records) = &self.profile.partitions[partition];
        let absent = self.profile.session(key.session).absent();
        let paths = records.paths.iter().zip(&self.places[partition].paths);
        paths.enumerate().map(move |(index, (record, &place))| {
            let totals = Totals { absent, ..record.totals() };
            WeightedPath { partition, index, record, place, totals }
        })
    }

    /// As [`Self::latencies`], for the places that are not idle.
    pub fn critical_path(&self) -> impl Iterator<Item = (PathInfo, [f64; 2], usize)> {
        self.latencies().filter(|(place, ..)| !place.idle_state.is_idle())
    }

    /// For each place on the critical path: its time on the stack and awaiting, and its partition.
    fn latencies(&self) -> impl Iterator<Item = (PathInfo, [f64; 2], usize)> {
        let partitions = self.profile.partitions.iter().zip(&self.places).enumerate();
        partitions.flat_map(|(index, ((_, partition), places))| {
            partition.logical_paths.iter().zip(&places.logical_paths).map(move |(it, &place)| {
                let times = [Spent::OnStack, Spent::Awaiting].map(|how| it.latency[how] as f64);
                (place, times, index)
            })
        })
    }

    /// Whether this work counts in full, since it is what the program is kept alive for.
    fn is_served(&self, place: PathInfo) -> bool {
        self.is_kept_alive && self.atlas.is_lifelong(place.work)
    }

    /// The share of work that counts wherever the critical path goes.
    pub fn share_off_path(&self, place: PathInfo) -> Option<f64> {
        let slowest = self.pipeline.filter(|it| it.slowest == place.work);
        slowest.map(|it| it.slowest_share).or(self.is_served(place).then_some(1.0))
    }

    /// The part of a place's time on the critical path that there is to gain.
    pub fn share_on_path(&self, place: PathInfo) -> f64 {
        self.pipeline.filter(|it| it.last == place.work).map_or(1.0, |it| it.last_share)
    }

    /// The part of a place's time that there is to gain.
    pub fn share(&self, place: PathInfo) -> f64 {
        self.share_by(place, |work| work.share(work.awaited + work.unawaited))
    }

    /// As [`Self::share`], for its awaiting.
    pub fn share_of_awaiting(&self, place: PathInfo) -> f64 {
        self.share_by(place, |work| (work.awaiting_on_path / work.awaiting.max(1.0)).min(1.0))
    }

    /// `on_path` gives the fraction of a work's time that is on the critical path.
    fn share_by(&self, place: PathInfo, on_path: impl Fn(&Work) -> f64) -> f64 {
        let on_path = self.works.get(&place.work).filter(|_| self.has_latency).map_or(1.0, on_path);
        self.share_off_path(place).unwrap_or(on_path * self.share_on_path(place))
    }

    /// Whether a place's sleeping, blocking and awaiting can have delayed anything.
    pub fn counts_rest(&self, place: PathInfo, partition: usize) -> bool {
        let is_pacing = place.is_lifelong && (self.is_kept_alive || place.is_unawaited);
        let is_unowned = place.owner == NONE && self.has_own_code;
        !place.idle_state.is_idle() && (self.is_tagged(partition) || !is_pacing && !is_unowned)
    }

    /// As [`Self::share`], for those.
    pub fn share_of_rest(&self, place: PathInfo, partition: usize) -> f64 {
        if !self.counts_rest(place, partition) {
            0.0
        } else if place.is_lifelong && !self.is_tagged(partition) {
            self.share_by(place, |work| work.share(work.awaited))
        } else {
            self.share(place)
        }
    }

    /// How long anybody waited for this work.
    pub fn latency(&self, work: FunctionId) -> Option<f64> {
        self.works.get(&work).filter(|_| self.has_latency).map(|it| it.awaited + it.unawaited)
    }

    pub fn function(&self, id: FunctionId) -> Option<Function> {
        self.profile.functions.get(id as usize).map(Function::without_instance)
    }

    /// As the subject of a sentence.
    pub fn subject(&self, id: FunctionId) -> String {
        self.function(id).map_or("Library code".into(), |it| named(&it, it.line))
    }

    /// With its module, if it is a library's.
    pub fn callee(&self, id: FunctionId) -> String {
        match self.function(id) {
            Some(it) if it.is_python() && !self.atlas.of(id).is_own && !it.module.is_empty() => {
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

/// Sums by key.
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

    /// The key that has most of the total, if one has.
    pub fn main(&self) -> Option<K> {
        self.largest().filter(|(_, sum)| *sum > self.total() / 2.0).map(|(key, _)| key)
    }
}
