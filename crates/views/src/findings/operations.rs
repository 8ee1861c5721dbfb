//! The finding about an operation that is made again and again, such as one query for each row of a list.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use yrs_model::operations::{OperationKey, TemplateLine};
use yrs_model::{FunctionId, Measure, NONE, Partition, Tag};

use super::basis::Basis;
use super::finding::{Finding, Kind};
use super::patterns::MANY;
use super::survey::{Sums, Survey, time};
use crate::units::{count, plural};

#[derive(Default)]
struct Repetition<'a> {
    calls: u64,
    /// The operations' own time.
    time: f64,
    /// Outside tags, the calls of the function that has the loop.
    rounds: u64,
    /// On the critical path: the time of the operations, and of the calls that are made once for each of them.
    cost: f64,
    /// By the user's innermost function and its line.
    callers: Sums<(FunctionId, u32)>,
    templates: Sums<Option<&'a TemplateLine>>,
    owners: FxHashSet<FunctionId>,
}

/// By tag, the user's function that has the loop, and operation.
type Repetitions<'a> =
    IndexMap<(Option<&'a Tag>, FunctionId, FunctionId), Repetition<'a>, FxBuildHasher>;

/// Words that say which template made an operation for one of the user's functions, if any did.
pub fn from_template(survey: &Survey, operation: FunctionId, caller: FunctionId) -> String {
    let mut templates = Sums::default();
    for (key, sums) in survey.profile.partitions.iter().flat_map(|it| &it.1.operations) {
        if key.operation == operation && [key.caller, NONE].contains(&caller) {
            templates.add(key.template.as_ref(), sums.time as f64);
        }
    }
    template_clause(&templates)
}

fn template_clause(templates: &Sums<Option<&TemplateLine>>) -> String {
    templates.majority().flatten().map(|it| format!(", from the template {it}")).unwrap_or_default()
}

/// For each logical path, how many calls it has had in this partition.
fn calls_by_logical_path(partition: &Partition) -> Vec<u64> {
    let paths = partition.logical_paths.iter().enumerate();
    let mut calls = vec![0_u64; paths.len()];
    let plain = paths.filter(|it| !it.1.key.is_spawned);
    let children: FxHashMap<_, _> =
        plain.map(|(at, it)| ((it.key.parent, it.key.function), at as u32)).collect();
    // `None` for a path that has no logical path here.
    let mut places: Vec<Option<u32>> = Vec::with_capacity(partition.paths.len());
    for path in &partition.paths {
        let parent = places.get(path.link as usize).copied().unwrap_or(Some(NONE));
        let child = || children.get(&(parent?, path.function)).copied();
        let place = Some(path.logical).filter(|&it| it != NONE).or_else(child);
        if let Some(sum) = place.map(|it| &mut calls[it as usize]) {
            *sum = sum.saturating_add(path.values.get(Measure::Calls));
        }
        places.push(place);
    }
    calls
}

fn outwards(partition: &Partition, logical: u32) -> impl Iterator<Item = u32> {
    let parent = |&it: &u32| Some(partition.logical_paths.get(it as usize)?.key.parent);
    std::iter::successors(Some(logical), parent).take_while(|&it| it != NONE)
}

/// The outermost path that is called about once for each of these operations: the body of the loop.
fn loop_body(partition: &Partition, calls: &[u64], logical: u32, operations: f64) -> u32 {
    let ratio = |&it: &u32| calls[it as usize] as f64 / operations;
    let callers = outwards(partition, logical).skip(1).take_while(|it| ratio(it) >= 0.9);
    callers.filter(|it| ratio(it) <= 1.5).last().unwrap_or(logical)
}

fn add_partition<'a>(survey: &Survey<'a>, basis: &Basis, index: usize, all: &mut Repetitions<'a>) {
    let ((owner, partition), infos) =
        (&survey.profile.partitions[index], &survey.infos[index].logical_paths);
    let (calls, mut at_path) = (calls_by_logical_path(partition), Sums::default());
    for (key, sums) in &partition.operations {
        at_path.add(key.logical, sums.calls as f64);
    }
    // By the body of a loop, and by an operation's own path, the index of the repetition.
    let (mut bodies, mut loops) = (FxHashMap::default(), FxHashSet::default());
    for (key, sums) in partition.operations.iter().filter(|it| it.0.logical != NONE) {
        let OperationKey { operation, logical, line, .. } = *key;
        let body = loop_body(partition, &calls, logical, at_path.get(logical).max(1.0));
        let function =
            |&it: &u32| survey.functions.of(partition.logical_paths[it as usize].key.function);
        let looping = outwards(partition, body).skip(1).find(|it| function(it).is_own);
        let entry = all.entry((
            owner.tag.as_ref(),
            looping.map_or(NONE, |it| function(&it).whole),
            operation,
        ));
        let at = entry.index();
        let it = entry.or_default();
        (it.calls, it.time) = (it.calls.saturating_add(sums.calls), it.time + sums.time as f64);
        if let Some(looping) =
            looping.filter(|&path| !function(&path).is_long_lived && loops.insert((at, path)))
        {
            it.rounds = it.rounds.saturating_add(calls[looping as usize]);
        }
        it.callers.add((infos[logical as usize].owner, line), sums.time as f64);
        it.templates.add(key.template.as_ref(), sums.time as f64);
        bodies.entry(body).or_insert(at);
        bodies.insert(logical, at);
    }
    // A wait for a pool or a stalled loop is its holder's fault.
    for slice in basis.slices.iter().filter(|it| it.partition == index && it.holder.is_none()) {
        if let Some(&at) = outwards(partition, slice.logical).find_map(|it| bodies.get(&it)) {
            all[at].cost += slice.time;
            all[at].owners.insert(slice.info.owner);
        }
    }
}

pub fn repeated(survey: &Survey, basis: &Basis) -> Option<Finding> {
    let (mut all, mut blocks, mut tag_times) =
        (Repetitions::default(), Sums::default(), Sums::default());
    for (index, (key, partition)) in survey.profile.partitions.iter().enumerate() {
        blocks.add(key.tag.as_ref(), partition.values[Measure::Blocks] as f64);
        if !partition.operations.is_empty() {
            add_partition(survey, basis, index, &mut all);
        }
    }
    for slice in &basis.slices {
        tag_times.add(survey.profile.partitions[slice.partition].0.tag.as_ref(), slice.time);
    }
    let rounds = |tag: Option<&Tag>, it: &Repetition| match tag {
        Some(_) => Some(blocks.get(tag)).filter(|&it| it > 0.0),
        None => Some(it.rounds as f64).filter(|&it| it > 2.0),
    };
    // One operation in each round would be left, and any that overlap cost no more than that one.
    let with_gains = all.iter().filter_map(|(key, it)| {
        let rounds = rounds(key.0, it).filter(|&rounds| it.calls as f64 >= rounds * MANY as f64)?;
        Some((key, it, rounds, it.cost - it.time.max(it.cost) * rounds / it.calls as f64))
    });
    let (&(tag, looping, operation), it, rounds, gain) =
        with_gains.max_by(|a, b| a.3.total_cmp(&b.3))?;
    let ((caller, line), _) = it.callers.largest()?;
    let line = Some(line).filter(|&it| it != 0);
    let line_of_loop = line.filter(|_| caller == looping);
    let subject = match (looping, tag) {
        (NONE, Some(tag)) => tag.to_string(),
        _ => survey.subject_at(looping, line_of_loop),
    };
    let through = (caller != looping && caller != NONE)
        .then(|| format!(", through {}", survey.subject_at(caller, line)));
    let each = if tag.is_some() {
        "each request".into()
    } else {
        format!("each of its {}", plural(rounds as usize, "call"))
    };
    let share = match tag_times.get(tag) {
        whole if tag.is_some() && whole > 0.0 => {
            format!("{:.0}% of its {}", it.cost * 100.0 / whole, time(whole / rounds))
        }
        _ => format!("which took {} {}", time(it.cost), basis.share(it.cost)),
    };
    let text = format!(
        "{subject} {} {} {} times in {each}{}{}, {share}.",
        if survey.profile.function(operation).is_query() { "ran" } else { "called" },
        survey.callee(operation),
        count((it.calls as f64 / rounds).round() as u128),
        through.unwrap_or_default(),
        template_clause(&it.templates),
    );
    let found =
        Finding::new(Kind::Repeated, survey.function(looping), gain, text).at_line(line_of_loop);
    Some(Finding {
        options: "--by operation".into(),
        ..found.explaining(it.owners.iter().copied())
    })
}
