//! Findings about how work is arranged: a blocked event loop, repeated calls, and uneven jobs.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use yrs_model::{
    Cause, Function, FunctionId, Grouping, Measure, NONE, Partial, Partition, Profile, Role, Stalls,
};

use super::finding::{Evidence, Finding, Kind, LEAST_STALL_MS, MILLISECOND};
use super::survey::{Sums, Survey, WeightedPath, time};
use crate::units::{count, plural};

/// A stall this long is reported, however small a part of the run it is.
const LONG_STALL_MS: f64 = 100.0;
/// The fewest calls for each request, or for each call of the caller, that count as repeated.
pub const MANY: u64 = 10;
/// Calls that take less than this are just a loop's body.
const LEAST_REPEATED_NS: f64 = 5_000.0;
/// Shorter awaits are not worth overlapping.
const LEAST_AWAIT_NS: f64 = 10.0 * MILLISECOND;
/// A call into these is a round trip, even where the database runs in the process.
const DATABASES: [&str; 9] = [
    "aiosqlite",
    "asyncpg",
    "psycopg",
    "sqlite3",
    "_sqlite3",
    "sqlalchemy",
    "peewee",
    "duckdb",
    "pony",
];

type Table<K, V> = IndexMap<K, V, FxBuildHasher>;

/// The stalls that one of the user's functions is to blame for.
#[derive(Default)]
struct Blocker {
    stalls: Stalls,
    /// The largest of its partitions' weights.
    weight: f64,
    /// Stall time by the coroutine that called the blocker. The key is the blocker itself if it awaited the coroutine.
    coroutines: Sums<FunctionId>,
    /// Stall time by the library function or coroutine that the blocker called.
    entries: Sums<FunctionId>,
    /// Stall time by the library function to name, for paths with none of the user's.
    libraries: Sums<FunctionId>,
    partitions: Sums<usize>,
}

/// Whether `function` is on the logical path, with none of the user's functions at or beneath it.
fn is_beneath_owner(
    survey: &Survey,
    partition: &Partition,
    logical: u32,
    function: FunctionId,
) -> bool {
    let key = |id: u32| partition.logical_paths.get(id as usize).map(|it| it.key);
    std::iter::successors(key(logical), |it| key(it.parent))
        .map(|it| survey.functions.of(it.function))
        .take_while(|it| !it.is_own)
        .any(|it| it.whole == function)
}

pub fn blocking(survey: &Survey, whole: f64) -> Vec<Finding> {
    let tasks =
        survey.paths().filter(|it| it.record.logical != NONE && it.get(Measure::MaxStep) > 0.0);
    let has_greenlets = survey.paths().any(|it| it.get(Cause::Parked.own()) > 0.0);
    // A lone task holds up no other. A server's loop is shared, though uvloop starts its requests' tasks unseen.
    if tasks.map(|it| it.get(Measure::Calls)).sum::<f64>() < 2.0
        && !has_greenlets
        && !survey.has_requests
    {
        return Vec::new();
    }
    let least = LEAST_STALL_MS * MILLISECOND as u64;
    let mut blockers: Table<FunctionId, Blocker> = Table::default();
    for (index, ((key, partition), infos)) in
        survey.profile.partitions.iter().zip(&survey.infos).enumerate()
    {
        for (&(logical, coroutine), stalls) in &partition.stalls {
            let (info, spent) = (
                infos.logical_paths[logical as usize],
                stalls.lengths.sum_from(least) * survey.weight(index),
            );
            // Start-up holds no request up. A server may import its application on the loop, too.
            let is_start_up = info.is_in_lifespan || survey.has_requests && info.import.is_some();
            if is_start_up && key.tag.is_none() {
                continue;
            }
            let it = blockers.entry(info.owner).or_default();
            it.stalls.add(stalls);
            it.libraries.add(info.library, spent);
            it.partitions.add(index, spent);
            it.weight = it.weight.max(survey.weight(index));
            let coroutine = survey.functions.of(coroutine).whole;
            let is_beneath = is_beneath_owner(survey, partition, logical, coroutine);
            it.coroutines.add(if is_beneath { info.owner } else { coroutine }, spent);
            it.entries.add(if is_beneath { coroutine } else { info.entry }, spent);
        }
    }
    let finding =
        |(owner, Blocker { stalls, weight, coroutines, entries, libraries, partitions })| {
            let (times, longest) = (stalls.lengths.count_from(least), stalls.longest as f64);
            let spent = coroutines.total().min(longest * times as f64 * weight);
            let coroutine = coroutines.majority().filter(|&it| it != owner);
            let coroutine = coroutine.map(|it| format!(", called from {},", survey.callee(it)));
            let library = libraries.largest().filter(|_| owner == NONE).map(|it| it.0);
            let entry = entries
                .majority()
                .filter(|&it| it != NONE && library.is_none())
                .map(|it| format!(" in {}", survey.callee(it)));
            let [worst, all] = [longest, spent].map(time);
            let how_long = match times {
                1 => format!("for {worst}"),
                _ => format!(
                    "{} times, for up to {worst} and about {all} in all",
                    survey.count(times)
                ),
            };
            let [coroutine, entry] = [coroutine, entry].map(Option::unwrap_or_default);
            let subject = survey.subject(library.unwrap_or(owner));
            let text = format!("{subject}{coroutine} blocked the event loop{entry} {how_long}.");
            let found = Finding::new(Kind::Blocking, survey.function(owner), spent, text);
            let is_felt = spent > whole * 0.1 || longest > LONG_STALL_MS * MILLISECOND;
            is_felt.then(|| found.in_tag(survey.main_tag(&partitions)).explaining([owner]))
        };
    blockers.into_iter().filter_map(finding).collect()
}

/// The sums for a call and all its callees.
#[derive(Clone, Copy, Default)]
struct Subtree {
    gain: f64,
    time: f64,
    /// Time spent sleeping, on I/O, awaiting, or in a database library.
    remote: f64,
}

impl Subtree {
    fn add(&mut self, other: Self) {
        self.gain += other.gain;
        self.time += other.time;
        self.remote += other.remote;
    }
}

#[derive(Default)]
struct Repetition {
    sum: Subtree,
    calls: u64,
    /// The caller's calls, or the requests.
    rounds: u64,
    rounds_are_blocks: bool,
    is_tagged: bool,
    partitions: Sums<usize>,
    owners: FxHashSet<FunctionId>,
}

/// By function id, whether it is a database library's.
fn databases(profile: &Profile) -> Vec<bool> {
    let is_database =
        |it: &Function| DATABASES.contains(&&*it.package()) || it.module.starts_with("django.db.");
    profile.functions.iter().map(is_database).collect()
}

fn subtrees(survey: &Survey, partition: usize, is_database: &[bool]) -> Vec<Subtree> {
    let mut sums = vec![Subtree::default(); survey.infos[partition].paths.len()];
    let without_holder = survey.awaiting_without_holder[partition];
    for path in survey.paths_in(partition).rev().filter(|it| !it.info.idle_state.is_idle()) {
        let awaited = path.get(Measure::AwaitedOwn);
        let spent = path.get(Measure::WallOwn) + awaited;
        let is_remote = is_database.get(path.info.entry as usize) == Some(&true);
        let remote = if is_remote { spent } else { path.resting() + awaited };
        sums[path.index].add(Subtree {
            gain: survey.weight(partition)
                * ((spent - path.awaiting()) * survey.share(path.info)
                    + path.awaiting() * survey.share_of_awaiting(path.info) * without_holder),
            time: spent,
            remote,
        });
        if path.record.link != NONE && path.record.logical == NONE {
            let sum = sums[path.index];
            sums[path.record.link as usize].add(sum);
        }
    }
    sums
}

pub fn repeated(survey: &Survey) -> Option<Finding> {
    let (profile, partial) = (survey.profile, survey.profile.partial_by_id());
    let is_database = databases(profile);
    let mut all: Table<(FunctionId, FunctionId), Repetition> = Table::default();
    for (partition_index, (key, partition)) in profile.partitions.iter().enumerate() {
        let sums = subtrees(survey, partition_index, &is_database);
        // For each path: the enclosing user function, its number of rounds (calls or tagged blocks) and
        // whether they are blocks; then the index in `all` of the repetition that the path is in.
        type Round = Option<(FunctionId, u64, bool)>;
        let mut above: Vec<(Round, Option<usize>)> = Vec::with_capacity(sums.len());
        for WeightedPath { record, info, index, .. } in survey.paths_in(partition_index) {
            let parent = above.get(record.link as usize).filter(|_| record.logical == NONE);
            let (mut round, mut within) = parent.copied().unwrap_or_default();
            let (it, calls) =
                (survey.functions.of(record.function), record.values.get(Measure::Calls));
            let is_many = |&(owner, rounds, _): &(FunctionId, u64, bool)| {
                rounds > 0
                    && calls / rounds >= MANY
                    && owner != it.whole
                    && info.import.is_none()
                    && ![owner, it.whole].map(&partial).contains(&Partial::Everything)
            };
            if let Some((owner, rounds, are_blocks)) = round.take_if(|it| is_many(it)) {
                let entry = all.entry((owner, it.whole));
                within = Some(entry.index());
                let found = entry.or_default();
                found.sum.add(sums[index]);
                found.partitions.add(partition_index, sums[index].time);
                found.calls = found.calls.saturating_add(calls);
                found.rounds = found.rounds.saturating_add(rounds);
                found.rounds_are_blocks |= are_blocks;
                found.is_tagged |= key.tag.is_some();
            }
            if let Some(at) = within {
                all[at].owners.insert(info.owner);
            }
            if it.is_own {
                // A function that enters a tag's blocks has no calls under that tag.
                let rounds = if calls == 0 { partition.values[Measure::Blocks] } else { calls };
                let has_rounds = key.tag.is_some() || !it.is_long_lived;
                round = has_rounds.then_some((it.whole, rounds, calls == 0));
            }
            above.push((round, within));
        }
    }
    let is_remote = |it: &Repetition| it.sum.remote > it.sum.time / 2.0;
    // A loop that sleeps is pacing itself.
    let is_named_sleep = |id| profile.function(id).qualname.after_last(".").as_bytes() == b"sleep";
    let is_sleep = |id| !survey.functions.of(id).is_own && is_named_sleep(id);
    let notable = all.into_iter().filter(|((_, callee), it)| {
        it.rounds > 2
            && it.sum.time / it.calls as f64 > LEAST_REPEATED_NS
            && (it.is_tagged || is_remote(it) && !is_sleep(*callee))
    });
    let ((owner, callee), it) = notable.max_by(|a, b| a.1.sum.gain.total_cmp(&b.1.sum.gain))?;
    let text = format!(
        "{} called {} about {} times for each of its {}, which took {} in all.",
        survey.subject(owner),
        survey.callee(callee),
        count(((it.calls as f64) / it.rounds as f64).round() as u128),
        plural(
            it.rounds as usize,
            if it.rounds_are_blocks {
                if survey.has_requests { "request" } else { "tagged run" }
            } else {
                "call"
            }
        ),
        time(it.sum.time),
    );
    let gain = it.sum.gain * (1.0 - it.rounds as f64 / it.calls as f64);
    // Round trips are slow because they are many. Computing may be slow in itself.
    let explained = it.owners.iter().copied().filter(|_| is_remote(&it));
    let found = Finding::new(Kind::Repeated, survey.function(owner), gain, text);
    Some(
        found
            .shown_by(Evidence::LibraryCalls)
            .in_tag(survey.main_tag(&it.partitions))
            .explaining(explained),
    )
}

/// One call's awaits of its callees, each of which is long enough to be worth overlapping.
#[derive(Default)]
struct Awaits {
    count: f64,
    time: f64,
    gain: f64,
    /// The mean of the slowest callee.
    longest: f64,
    owners: FxHashSet<FunctionId>,
    partitions: Sums<usize>,
}

/// Whether half of the calls or more have failed, so that each of the others may have waited for a failure.
fn is_retried(path: &WeightedPath) -> bool {
    path.get(Measure::Raised) * 2.0 >= path.get(Measure::Calls)
}

/// A coroutine that awaits a few slow things one after another. More than a few are [`repeated`].
pub fn sequential(survey: &Survey) -> Option<Finding> {
    let is_database = databases(survey.profile);
    let mut best: Option<(f64, f64, FunctionId, Awaits)> = None;
    for index in 0..survey.profile.partitions.len() {
        let paths: Vec<_> = survey.paths_in(index).collect();
        // By path: whether it reaches a database, and its waits for locks. Both take their callers in turn.
        let (mut has_database, mut on_locks) = (vec![false; paths.len()], vec![0.0; paths.len()]);
        let mut callers: Table<usize, Awaits> = Table::default();
        for path in paths.iter().rev() {
            let function = survey.profile.function(path.record.function);
            let (calls, awaited) = (path.get(Measure::Calls), path.get(Measure::Awaited));
            has_database[path.index] |= is_database[path.record.function as usize];
            if function.is_lock_wait() {
                on_locks[path.index] = awaited;
            }
            let Some(caller) =
                paths.get(path.record.link as usize).filter(|_| path.record.logical == NONE)
            else {
                continue;
            };
            has_database[caller.index] |= has_database[path.index];
            on_locks[caller.index] += on_locks[path.index];
            let is_in_turn = has_database[path.index] || on_locks[path.index] > awaited / 2.0;
            let is_plain = function.role() == Role::None || function.role() == Role::Outside;
            if is_plain
                && !is_in_turn
                && !is_retried(path)
                && calls > 0.0
                && awaited > calls * LEAST_AWAIT_NS
            {
                let it = callers.entry(caller.index).or_default();
                (it.count, it.time, it.longest) =
                    (it.count + calls, it.time + awaited, it.longest.max(awaited / calls));
                it.owners.insert(path.info.owner);
                it.partitions.add(index, awaited);
            }
        }
        let blocks = &survey.profile.partitions[index].1.values;
        let without_holder = survey.awaiting_without_holder[index];
        for (caller, mut it) in callers.into_iter().map(|(at, it)| (&paths[at], it)) {
            let (mut rounds, function) =
                (caller.get(Measure::Calls), survey.functions.of(caller.record.function));
            // A caller that outlasts every block is the loop that enters them, and its awaits are in different ones.
            if blocks[Measure::Blocks] > 0 && it.time > rounds * blocks[Measure::MaxBlock] as f64 {
                rounds = blocks[Measure::Blocks] as f64;
            }
            it.gain = (it.time - rounds * it.longest)
                * survey.share_of_awaiting(caller.info)
                * without_holder
                * survey.weight(index);
            let is_few = (3.0..MANY as f64).contains(&(it.count / rounds));
            if function.is_own && is_few && best.as_ref().is_none_or(|best| it.gain > best.3.gain) {
                best = Some((it.count / rounds, it.time / rounds, function.whole, it));
            }
        }
    }
    let (each, spent, owner, it) = best?;
    let text = format!(
        "{} awaited {each:.0} calls one after another, for {} in each of its own. If they are independent, overlapping them would leave {}.",
        survey.subject(owner),
        time(spent),
        time(it.longest),
    );
    Some(
        Finding::new(Kind::Sequential, survey.function(owner), it.gain, text)
            .in_tag(survey.main_tag(&it.partitions))
            .explaining(it.owners),
    )
}

#[derive(Default)]
struct Jobs {
    calls: f64,
    longest: f64,
    cpu: f64,
    gil: f64,
    /// The jobs' wall time, by context.
    threads: Sums<Option<u32>>,
    sessions: FxHashSet<u32>,
    work: FunctionId,
    owners: FxHashSet<FunctionId>,
}

/// For each session, a run number. Sessions that overlapped in time share a number.
fn runs(profile: &Profile) -> Vec<usize> {
    let mut lengths = vec![0; profile.sessions.len()];
    for (key, partition) in &profile.partitions {
        let length = &mut lengths[key.session as usize];
        *length = partition.values[Measure::OnStack].max(*length);
    }
    let mut order: Vec<_> = (0..lengths.len()).collect();
    order.sort_by_key(|&at| profile.sessions[at].started_ns);
    let (mut runs, mut run, mut end) = (vec![0; order.len()], 0, 0);
    for at in order {
        let start = profile.sessions[at].started_ns;
        run += usize::from(start > end);
        (runs[at], end) = (run, end.max(start.saturating_add(lengths[at])));
    }
    runs
}

pub fn imbalance(survey: &Survey) -> Option<Finding> {
    let (mut all, runs) = (Table::<_, Jobs>::default(), runs(survey.profile));
    let untagged =
        survey.profile.partitions.iter().enumerate().filter(|(_, it)| it.0.tag.is_none());
    for (index, (key, _)) in untagged {
        let run = runs[key.session as usize];
        // For each path, the outermost of the user's functions in its work.
        let mut jobs: Vec<Option<FunctionId>> = Vec::new();
        for path in survey.paths_in(index) {
            let above = jobs.get(path.record.link as usize).filter(|_| path.record.logical == NONE);
            let (mut job, it) =
                (above.copied().flatten(), survey.functions.of(path.record.function));
            let is_job = it.is_own && !survey.profile.function(it.whole).is_module();
            if job.is_none() && is_job && path.get(Measure::MaxStep) == 0.0 {
                job = Some(it.whole);
                let sum = all.entry((run, it.whole)).or_default();
                sum.sessions.insert(key.session);
                sum.calls += path.get(Measure::Calls);
                sum.longest = sum.longest.max(path.get(Measure::MaxCall));
                sum.cpu += path.get(Measure::CpuTotal);
                sum.gil += path.get(Cause::Gil.total());
                sum.threads.add(key.context, path.get(Measure::WallTotal));
                sum.work = path.info.work;
            }
            if let Some(job) = job {
                all[&(run, job)].owners.insert(path.info.owner);
            }
            jobs.push(job);
        }
    }
    let finding = |((_, id), jobs): ((usize, FunctionId), Jobs)| {
        let (total, threads) = (jobs.threads.total(), jobs.threads.len());
        if threads < 2 || jobs.calls < 3.0 {
            return None;
        }
        let others = (total - jobs.longest).max(0.0) / (jobs.calls - 1.0);
        // Jobs that take turns at the GIL would end no sooner for being even.
        let even =
            (total / threads as f64).max(if jobs.gil > total * 0.1 { jobs.cpu } else { 0.0 });
        let gain = survey.latency(jobs.work).unwrap_or(f64::MAX).min(jobs.longest) - even;
        let (grouping, workers) = match jobs.sessions.len() == threads {
            true => (Grouping::Process, "processes"),
            false => (Grouping::Thread, "threads"),
        };
        let text = format!(
            "{} was uneven over {threads} {workers}: one call took {}, and the other {} took {} on average.",
            survey.subject(id),
            time(jobs.longest),
            count((jobs.calls - 1.0) as u128),
            time(others),
        );
        let found = Finding::new(Kind::Imbalance, survey.function(id), gain, text)
            .shown_by(Evidence::Groups(grouping));
        (jobs.longest > others * 3.0).then(|| found.explaining(jobs.owners))
    };
    all.into_iter().filter_map(finding).max_by(|a, b| a.gain.total_cmp(&b.gain))
}
