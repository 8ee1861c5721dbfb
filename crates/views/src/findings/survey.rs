//! Weighs each call path by how much of its time anybody was waiting for.
//!
//! Eight jobs that run side by side cost the time of one, and a job that ends before its sibling costs
//! none. So each kind of work has a share: its time on the critical path, over all of its time.

use rustc_hash::FxHashMap;
use yrs_model::{
    Cause, Clock, CodeFilter, Function, FunctionId, Measure, NONE, Partition, PartitionKey,
    Profile, Record, SampleWeights, Scope, Spent, Tag, Totals, Trigger,
};

use super::path_info::{FunctionTable, PathInfo, PathInfos};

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
    /// By partition, the fraction of its awaiting that has no holder. Waits for a lock or a stalled loop are the
    /// holder's fault, and no reason to make fewer calls or to overlap them.
    pub awaiting_without_holder: Vec<f64>,
    /// Each thread's time on the stack, by session and context.
    pub thread_times: Sums<(u32, Option<u32>)>,
    /// By session, the longest of those.
    pub run_times: Vec<f64>,
    works: FxHashMap<FunctionId, Work>,
    /// By session.
    main_threads: FxHashMap<u32, u32>,
    has_latency: bool,
    /// Whether long-lived waits only keep the program alive while other work goes on, as in a server.
    pub is_kept_alive: bool,
    /// Whether the tagged blocks are requests, and not the steps of a script.
    pub has_requests: bool,
    pub has_own_code: bool,
    /// By partition, what its times are multiplied by to stand for all of its tag's requests. Empty for one each.
    weights: SampleWeights,
}

impl<'a> Survey<'a> {
    pub fn new(profile: &'a Profile, filter: &'a CodeFilter) -> Self {
        let (mut thread_times, mut run_times) =
            (Sums::default(), vec![0.0; profile.sessions.len()]);
        for (key, partition) in &profile.partitions {
            thread_times.add((key.session, key.context), partition.values[Measure::OnStack] as f64);
        }
        for ((session, _), time) in thread_times.iter() {
            run_times[session as usize] = time.max(run_times[session as usize]);
        }
        let functions = FunctionTable::new(profile, filter, &run_times);
        let mut survey = Self {
            infos: profile.partitions.iter().map(|it| functions.infos(&it.1)).collect(),
            awaiting_without_holder: profile
                .partitions
                .iter()
                .map(|it| awaiting_without_holder(&it.1))
                .collect(),
            has_own_code: (0..profile.functions.len() as u32).any(|id| functions.of(id).is_own),
            has_latency: profile
                .partitions
                .iter()
                .flat_map(|it| &it.1.logical_paths)
                .any(|it| it.latency != Default::default()),
            works: FxHashMap::default(),
            main_threads: main_threads(profile),
            has_requests: false,
            is_kept_alive: false,
            weights: SampleWeights::default(),
            profile,
            filter,
            functions,
            thread_times,
            run_times,
        };
        survey.works = survey.sum_works();
        survey.has_requests = survey.blocks_are_requests();
        survey.is_kept_alive = survey.has_requests
            || survey.has_work_beside_its_waits()
            || survey.has_work_beside_older_waits();
        survey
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

    /// A budget records more of some routes than of others, which must not make those seem to take more of the time.
    pub fn scaled_to_all_requests(mut self) -> Self {
        self.weights = SampleWeights::new(self.profile);
        self
    }

    pub fn weight(&self, partition: usize) -> f64 {
        self.weights.of(partition)
    }

    /// Under a budget, the time in requests that no slice stands for: of one tag, or of all.
    pub fn unsampled(&self, tag: Option<&Tag>) -> f64 {
        self.weights.unsampled(tag)
    }

    /// A count over the whole profile, for a sentence.
    pub fn count(&self, number: u128) -> String {
        format!(
            "{}{}",
            if self.profile.is_sampled() { "at least " } else { "" },
            crate::units::count(number)
        )
    }

    /// Blocks that a script enters or awaits are just its steps. So are a block or two beside a busy main thread,
    /// unless a web framework or a queue has handled something.
    fn blocks_are_requests(&self) -> bool {
        let (mut count, mut in_blocks, mut in_script, mut beside) = (0u64, 0.0, 0.0, 0.0);
        for ((key, partition), infos) in self.profile.partitions.iter().zip(&self.infos) {
            count = count.saturating_add(partition.values[Measure::Blocks]);
            for (part, time) in partition.breakdown.iter() {
                let info = infos.logical_paths.get(part.logical as usize);
                let is_scripts =
                    self.is_main_thread(key) && info.is_some_and(|it| !it.is_in_server);
                match part.scope {
                    Scope::Block => in_blocks += time as f64,
                    Scope::Thread if is_scripts && part.is_in_inner_tag => in_script += time as f64,
                    Scope::Thread
                        if is_scripts && info.is_some_and(|it| !it.idle_state.is_idle()) =>
                    {
                        beside += time as f64
                    }
                    _ => {}
                }
            }
        }
        let is_of_framework = self
            .profile
            .functions
            .iter()
            .any(|it| matches!(it.trigger(), Some(Trigger::Request(_))));
        // Bursts see too little of a script for its steps to be a part of it.
        in_blocks > 0.0
            && (in_script == 0.0 || self.profile.is_sampled())
            && (is_of_framework || count > 2 || in_blocks > beside)
    }

    /// Whether the partition is its process's main thread's.
    pub fn is_main_thread(&self, key: &PartitionKey) -> bool {
        key.context.is_some_and(|it| self.main_threads.get(&key.session) == Some(&it))
    }

    fn has_work_beside_its_waits(&self) -> bool {
        let waits_of = |work: &Work| work.resting * work.share(work.awaited) + work.suspended;
        let waits: f64 = self.works.values().map(waits_of).sum();
        let run_time = self.run_times.iter().copied().fold(0.0, f64::max);
        // Waits that fit before and after a work, as a script's may, are not known to have kept it alive.
        let spans_waits = |work| {
            self.functions.is_long_lived(work)
                && waits - self.functions.of(work).time_outside > run_time / 20.0
        };
        let mut beside = 0.0;
        for (&id, work) in &self.works {
            let spare = if spans_waits(id) { work.on_stack - work.awaited } else { work.unawaited };
            // Threads that all do the same, waiting included, do not keep each other alive.
            if waits_of(work) <= work.awaited / 20.0 {
                beside += (spare - work.resting).max(0.0);
            }
        }
        let awaits = self.paths().filter(|it| spans_waits(it.info.work));
        let awaits = awaits.filter(|it| !it.info.is_long_lived && !it.info.idle_state.is_idle());
        let all: f64 = awaits.map(|it| it.awaiting()).sum();
        let on_path = self.critical_path().filter(|(it, ..)| !it.is_long_lived && !it.is_unawaited);
        beside += (all - on_path.map(|(_, [_, awaiting], ..)| awaiting).sum::<f64>()).max(0.0);
        waits > beside.max(run_time) / 20.0 && beside > waits / 2.0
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

    /// The requests' tag that has the most of some time, which is given by partition.
    pub fn main_tag(&self, partitions: &Sums<usize>) -> Option<Tag> {
        let mut tags = Sums::default();
        for (partition, time) in partitions.iter() {
            tags.add(self.profile.partitions[partition].0.tag.as_ref(), time);
        }
        tags.largest()?.0.filter(|_| self.has_requests).cloned()
    }

    pub fn is_tagged(&self, partition: usize) -> bool {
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

    /// The fraction of a path's time that counts though it is on no critical path.
    pub fn share_off_path(&self, info: PathInfo) -> f64 {
        let work = self.works.get(&info.work).filter(|_| self.is_served(info));
        work.map_or(0.0, |it| 1.0 - it.share(it.awaited + it.unawaited))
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
        if self.is_served(info) { 1.0 } else { on_path }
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
        self.subject_at(id, None)
    }

    pub fn subject_at(&self, id: FunctionId, line: Option<u32>) -> String {
        match self.function(id) {
            Some(it) if self.functions.of(id).is_own => named(&it, line.unwrap_or(it.line)),
            Some(_) => self.callee(id),
            None => "Code that was running before recording began".into(),
        }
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

fn awaiting_without_holder(partition: &Partition) -> f64 {
    let (mut held, mut all) = (0.0, 0.0);
    for (part, time) in partition.breakdown.iter().filter(|it| it.0.is_awaiting) {
        held += if part.holder.is_some() { time as f64 } else { 0.0 };
        all += time as f64;
    }
    1.0 - held / f64::max(all, 1.0)
}

/// Each session's main context: the oldest that runs on the thread which has its process's id, or is named as that is.
fn main_threads(profile: &Profile) -> FxHashMap<u32, u32> {
    let mut found = FxHashMap::default();
    let mut contexts: Vec<_> = (0..).zip(&profile.contexts).collect();
    contexts.sort_by_key(|(_, it)| it.id);
    for (index, it) in contexts {
        let is_first = it.native_id == u64::from(profile.session(it.session).pid);
        if is_first || it.thread_name.as_bytes() == b"MainThread" {
            found.entry(it.session).or_insert(index);
        }
    }
    found
}

pub fn named(function: &Function, line: u32) -> String {
    format!("{} ({})", function.title(), Function { line, ..function.clone() }.location())
}

pub fn time(nanoseconds: f64) -> String {
    crate::units::duration(nanoseconds as u128)
}

/// Sums by key, in order of insertion.
pub struct Sums<K>(indexmap::IndexMap<K, f64, rustc_hash::FxBuildHasher>);

impl<K> Default for Sums<K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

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
