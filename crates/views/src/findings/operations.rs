//! Findings about an operation that is made again and again, such as one query for each row of a list.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use yrs_model::operations::TemplateLine;
use yrs_model::{FunctionId, Measure, NONE, Partition, PartitionSum, Tag};

use super::basis::Basis;
use super::finding::{Evidence, Finding, Kind};
use super::patterns::MANY;
use super::slices::{Slice, total_without_preemption};
use super::survey::{Sums, Survey, time};
use crate::units::{count, plural};

/// A repetition must be a large part of its own tag, but need be only this much of a service with many tags.
const LEAST_SHARE_OF_ALL: f64 = 0.03;

#[derive(Default)]
struct Repetition<'a> {
    calls: u64,
    /// The operations' own time.
    time: f64,
    /// The calls of the function that has the loop.
    loops: u64,
    /// On the critical path: the time of the operations, and of the calls that are made once for each of them.
    cost: f64,
    /// The operations' part of that, by the user's innermost function and its line.
    callers: Sums<(FunctionId, u32)>,
    /// The operations' own time, by the function and the line that each was recorded with.
    lines: Sums<(FunctionId, u32)>,
    templates: Sums<Option<&'a TemplateLine>>,
    owners: FxHashSet<FunctionId>,
}

impl Repetition<'_> {
    /// The function that made most of the operations, and its line. The critical path lacks a line for a call straight
    /// into C on free-threaded Python, but the operation has one.
    fn caller(&self) -> Option<(FunctionId, Option<u32>)> {
        let ((caller, line), _) = self.callers.largest()?;
        let recorded = self.lines.iter().filter(|((function, _), _)| *function == caller);
        let recorded = recorded.max_by(|a, b| a.1.total_cmp(&b.1)).map(|((_, line), _)| line);
        Some((caller, [line].into_iter().chain(recorded).find(|&it| it != 0)))
    }
}

/// One tag's operations.
#[derive(Default)]
struct Repetitions<'a> {
    /// By the user's function that has the loop, and by operation.
    all: IndexMap<(FunctionId, FunctionId), Repetition<'a>, FxBuildHasher>,
    /// Indices into `all`, by the user's function above a frame and by that frame: an operation, or a loop's body. Paths
    /// would not do, since a job's time is under the path that waited for it, which is not the one that started it.
    by_frame: FxHashMap<(FunctionId, FunctionId), usize>,
}

/// An operation for a sentence, with how often one of the user's functions has made it, and from which template.
pub fn describe(survey: &Survey, operation: FunctionId, caller: FunctionId) -> String {
    let (mut templates, mut calls) = (Sums::default(), 0_u64);
    for (key, sums) in survey.profile.partitions.iter().flat_map(|it| &it.1.operations) {
        if key.operation == operation && key.caller == caller {
            templates.add(key.template.as_ref(), sums.time as f64);
            calls = calls.saturating_add(sums.calls);
        }
    }
    let times = if calls > 1 {
        format!(", made {} times", survey.count(calls.into()))
    } else {
        String::new()
    };
    survey.callee(operation) + &times + &template_clause(&templates)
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

impl<'a> Repetitions<'a> {
    /// `partition` is the sum of a tag's, since a loop and its body may be on different threads.
    fn new(survey: &Survey, partition: &'a Partition) -> Self {
        let (infos, calls) =
            (survey.functions.infos(partition).logical_paths, calls_by_logical_path(partition));
        let (mut found, mut at_path, mut loops) =
            (Self::default(), Sums::default(), FxHashSet::default());
        for (key, sums) in &partition.operations {
            at_path.add(key.logical, sums.calls as f64);
        }
        let function =
            |&it: &u32| survey.functions.of(partition.logical_paths[it as usize].key.function);
        for (key, sums) in partition.operations.iter().filter(|it| it.0.logical != NONE) {
            let body = loop_body(partition, &calls, key.logical, at_path.get(key.logical).max(1.0));
            let loop_path = outwards(partition, body).skip(1).find(|it| function(it).is_own);
            let looping = loop_path.map_or(NONE, |it| function(&it).whole);
            let entry = found.all.entry((looping, key.operation));
            let at = entry.index();
            let it = entry.or_default();
            (it.calls, it.time) = (it.calls.saturating_add(sums.calls), it.time + sums.time as f64);
            if let Some(path) =
                loop_path.filter(|&path| !function(&path).is_long_lived && loops.insert((at, path)))
            {
                it.loops = it.loops.saturating_add(calls[path as usize]);
            }
            it.lines.add((key.caller, key.line), sums.time as f64);
            it.templates.add(key.template.as_ref(), sums.time as f64);
            // Of the operations that share a frame, the most frequent has its time.
            for frame in [
                (looping, function(&body).whole),
                (infos[key.logical as usize].owner, key.operation),
            ] {
                let known = found.by_frame.entry(frame).or_insert(at);
                if found.all[*known].calls < found.all[at].calls {
                    *known = at;
                }
            }
        }
        found
    }

    fn add(&mut self, survey: &Survey, slice: &Slice) -> Option<()> {
        let (partition, infos) = (
            &survey.profile.partitions[slice.partition].1,
            &survey.infos[slice.partition].logical_paths,
        );
        let at = outwards(partition, slice.logical).find_map(|path| {
            let key = partition.logical_paths[path as usize].key;
            let owner = infos.get(key.parent as usize).map_or(NONE, |it| it.owner);
            let function = survey.functions.of(key.function).whole;
            self.by_frame.get(&(owner, function)).or(self.by_frame.get(&(NONE, function)))
        })?;
        let it = &mut self.all[*at];
        it.cost += slice.time;
        it.owners.insert(slice.info.owner);
        // A function of the user's that runs inside an operation, such as an SQL function, is not its caller.
        let is_operation = |&path: &u32| {
            partition.logical_paths[path as usize].key.function == slice.info.operation
        };
        let caller = outwards(partition, slice.logical).find(is_operation);
        let is_callers = caller.is_some_and(|it| infos[it as usize].owner == slice.info.owner);
        it.callers.add((slice.info.owner, slice.line), if is_callers { slice.time } else { 0.0 });
        Some(())
    }
}

/// At most one for each tag.
pub fn repeated(survey: &Survey, basis: &Basis) -> Vec<Finding> {
    let mut by_tag = IndexMap::<_, (Vec<&Partition>, Vec<&Slice>), FxBuildHasher>::default();
    for (key, partition) in &survey.profile.partitions {
        by_tag.entry(key.tag.as_ref()).or_default().0.push(partition);
    }
    let tag = |slice: &Slice| survey.profile.partitions[slice.partition].0.tag.as_ref();
    let outside_steps =
        basis.slices.iter().filter(|it| basis.steps.is_empty() || tag(it).is_none());
    for slice in outside_steps.chain(&basis.steps) {
        by_tag[&tag(slice)].1.push(slice);
    }
    by_tag
        .into_iter()
        .filter_map(|(tag, (partitions, slices))| of_tag(survey, basis, tag, &partitions, &slices))
        .collect()
}

fn of_tag(
    survey: &Survey,
    basis: &Basis,
    tag: Option<&Tag>,
    partitions: &[&Partition],
    slices: &[&Slice],
) -> Option<Finding> {
    let whole: f64 = slices.iter().map(|it| it.time).sum();
    let least = Kind::Repeated.least(total_without_preemption(slices.iter().copied()));
    let least = least.max(basis.whole * LEAST_SHARE_OF_ALL);
    if whole < least || partitions.iter().all(|it| it.operations.is_empty()) {
        return None;
    }
    let mut sum = PartitionSum::default();
    partitions.iter().try_for_each(|it| sum.add(it)).ok()?;
    let mut repetitions = Repetitions::new(survey, sum.so_far());
    // A wait for a pool or a stalled loop is its holder's fault.
    for slice in slices.iter().filter(|it| it.holder.is_none()) {
        repetitions.add(survey, slice);
    }
    // A function that is called once or twice may be a script's main loop, and no request.
    let all_blocks = sum.so_far().values[Measure::Blocks];
    let blocks = all_blocks.saturating_sub(sum.so_far().values[Measure::Unrecorded]);
    let recorded: f64 = slices.iter().map(|it| it.time / survey.weight(it.partition)).sum();
    let weight = whole / recorded.max(1.0);
    let whole = whole + tag.map_or(0.0, |_| survey.unsampled(tag));
    let rounds =
        |it: &Repetition| if tag.is_some() { blocks } else { it.loops * u64::from(it.loops > 2) };
    let many =
        repetitions.all.iter().filter(|(_, it)| it.calls.checked_div(rounds(it)) >= Some(MANY));
    // One operation in each round would be left, and any that overlap cost no more than that one.
    let gain = |it: &Repetition| {
        it.cost - (it.time * weight).max(it.cost) * rounds(it) as f64 / it.calls as f64
    };
    let (&(looping, operation), it) =
        many.filter(|it| gain(it.1) >= least).max_by(|a, b| gain(a.1).total_cmp(&gain(b.1)))?;

    let ((caller, line), rounds) = (it.caller()?, rounds(it));
    let line_of_loop = line.filter(|_| caller == looping);
    let subject = match (looping, tag) {
        (NONE, Some(tag)) => tag.to_string(),
        _ => survey.subject_at(looping, line_of_loop),
    };
    let through = (caller != looping && caller != NONE)
        .then(|| format!(", through {}", survey.subject_at(caller, line)));
    let (each, share) = match tag {
        Some(tag) => (
            if basis.steps.is_empty() {
                "each request".into()
            } else {
                format!("each run of {tag}")
            },
            format!("{:.0}% of its {}", it.cost * 100.0 / whole, time(whole / all_blocks as f64)),
        ),
        None => (
            format!("each of its {}", plural(rounds as usize, "call")),
            format!("which took {} {}", time(it.cost), basis.share(it.cost)),
        ),
    };
    let (verb, advice) = match survey.profile.function(operation).is_query() {
        true => ("ran", " Try one query for them all."),
        false => ("called", ""),
    };
    // The table of operations has only their own time, which an ORM's work can dwarf.
    let around = if it.time * weight < it.cost / 2.0 { " with the code round it" } else { "" };
    let text = format!(
        "{subject} {verb} {} {} times in {each}{}{}, {share}{around}.{advice}",
        survey.callee(operation),
        count((it.calls as f64 / rounds as f64).round() as u128),
        through.unwrap_or_default(),
        template_clause(&it.templates),
    );
    let found = Finding::new(Kind::Repeated, survey.function(looping), gain(it), text)
        .at_line(line_of_loop);
    let evidence = Evidence::Operation(survey.profile.function(operation).clone());
    Some(found.shown_by(evidence).in_tag(tag.cloned()).explaining(it.owners.iter().copied()))
}
