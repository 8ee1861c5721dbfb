//! One profile's rows and paths, for the page to sum. The page has one dataset for the stack, and one for latency.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value as Json, json};
use yrs_model::{
    CallTree, Combine, Disposition, FunctionId, Kinds, Level, Measure, NONE, Partition, Profile,
    Record, RelatedPartitions, Relation, STORED, Totals, Weight,
};

use super::choices::{Choice, Choices};
use crate::units::count;

const MOST_PATHS: usize = 200_000;
/// Each way to narrow the page: whether a thread is chosen, and whether a tag is. `sums.js` uses this order.
const THREAD_AND_TAG_FILTERS: [[bool; 2]; 3] = [[true, false], [false, true], [true, true]];

type Table<K> = IndexMap<K, Sum, FxBuildHasher>;
type Key = (FunctionId, u32);

#[derive(Clone, Copy, Default)]
struct Sum {
    totals: Totals,
    idle: u128,
}

impl Sum {
    fn add(&mut self, record: &Record, level: Level, idle: u64) {
        self.totals.add_sparse(&record.values, level);
        self.idle += u128::from(idle);
    }
}

#[derive(Default)]
struct Rows {
    sums: Table<Key>,
    /// For each of the [`THREAD_AND_TAG_FILTERS`], the recursive calls that become outermost, as their callers are left
    /// out.
    outermost: [Table<Key>; 3],
}

#[derive(Default)]
struct ChoiceSums {
    thread: Sum,
    functions: Rows,
    instances: Rows,
    edges: Rows,
    lines: Rows,
    paths: Table<u32>,
}

/// `busy` is `whole` less its idle waiting.
pub fn data(whole: &Profile, busy: &Profile, choices: &Choices, notes: &mut Vec<String>) -> Json {
    let tree = CallTree::of(whole, &whole.partitions);
    let has_every_path = tree.nodes.len() <= MOST_PATHS;
    let tree = if has_every_path { tree } else { capped(tree, notes) };
    let keys = tree.nodes.iter().map(|it| (it.parent, it.function, it.is_spawned));
    let nodes = keys.zip(0..).collect();
    let of_partitions: Vec<_> = busy.partitions.iter().map(|(key, _)| choices.of(key)).collect();
    let (ids, mut by_choice) = (busy.whole_functions(), IndexMap::<Choice, ChoiceSums>::new());
    for (at, are_kept) in enclosing_kept(busy, &of_partitions).into_iter().enumerate() {
        let (sums, partition) =
            (by_choice.entry(of_partitions[at]).or_default(), &busy.partitions[at].1);
        let own = |record: &Record| record.values.get(Measure::WallOwn);
        let pairs = whole.partitions[at].1.paths.iter().zip(&partition.paths);
        let idle: Vec<_> = pairs.map(|(all, busy)| own(all) - own(busy)).collect();
        sums.thread.totals.add_record(&partition.values, Level::Outermost);
        sums.thread.idle += whole.idle_time(busy, [at as u32]);
        sums.add_rows(busy, partition, &idle, &ids, &are_kept);
        sums.add_paths(busy, partition, &idle, &nodes);
    }
    let measures = measures(busy, &by_choice);
    let own: Vec<_> = measures.iter().copied().filter(|&it| combine(it) == Combine::Sum).collect();
    let describe = |&measure: &Measure| {
        let heading =
            Measure::occasional(Kinds::FUNCTIONS).find(|it| it.0 == measure).map(|it| it.1);
        json!({"name": measure.name(), "heading": heading.filter(|_| busy.has(measure)), "isCount": measure.is_count(), "isInclusive": combine(measure) != Combine::Sum})
    };
    json!({
        "columns": measures.iter().map(describe).chain([json!({"name": "idle"})]).collect::<Vec<_>>(),
        "hasEveryPath": has_every_path && whole.missing_paths().is_none() && !whole.has_overflow(),
        "parents": tree.nodes.iter().map(|node| node.parent as i32).collect::<Vec<_>>(),
        "frames": tree.nodes.iter().map(|node| node.function).collect::<Vec<_>>(),
        "partitions": by_choice.iter().map(|(choice, it)| it.to_json(*choice, &measures, &own)).collect::<Vec<_>>(),
    })
}

fn combine(measure: Measure) -> Combine {
    STORED[measure.column()].combine
}

/// The stored measures that the page draws. Optional measures are left out if they are zero throughout.
fn measures(profile: &Profile, by_choice: &IndexMap<Choice, ChoiceSums>) -> Vec<Measure> {
    use Measure::*;
    let parts =
        Weight::parts().map(Weight::measure).filter(|&it| it != PreemptedOwn && profile.has(it));
    let others = parts
        .flat_map(|it| [it, it.inclusive()])
        .chain(Measure::occasional(Kinds::FUNCTIONS).map(|it| it.0));
    let is_used = |&measure: &Measure| {
        let mut sums =
            by_choice.values().flat_map(|it| it.functions.sums.values().chain([&it.thread]));
        sums.any(|it| it.totals[measure] > 0)
    };
    [Calls, WallOwn, CpuOwn, OnStack, CpuTotal].into_iter().chain(others.filter(is_used)).collect()
}

/// For each partition and narrowing, whether `Profile::select` would keep the partitions of enclosing calls.
fn enclosing_kept(profile: &Profile, choices: &[Choice]) -> Vec<Vec<impl Fn(Relation) -> bool>> {
    let (all, mut found) =
        (RelatedPartitions::of(profile), Vec::from_iter(choices.iter().map(|_| Vec::new())));
    for [by_thread, by_tag] in THREAD_AND_TAG_FILTERS {
        let mut groups: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (at, [thread, tag, _]) in choices.iter().enumerate() {
            let key = (thread.filter(|_| by_thread), tag.filter(|_| by_tag));
            groups.entry(key).or_default().push(at);
        }
        for group in groups.values() {
            let chosen = RelatedPartitions::among(
                profile,
                group.iter().map(|&at| &profile.partitions[at].0),
            );
            for &at in group {
                found[at].push(all.are_kept(&chosen, &profile.partitions[at].0));
            }
        }
    }
    found
}

fn capped(tree: CallTree, notes: &mut Vec<String>) -> CallTree {
    let mut sizes: Vec<u128> =
        tree.nodes.iter().map(|node| node.totals[Measure::OnStack]).collect();
    let least = *sizes.select_nth_unstable(tree.nodes.len() - MOST_PATHS).1;
    notes.push(format!(
        "the flame graph has the largest {} of {} paths; the rest count as their callers' own time",
        count(MOST_PATHS as u128),
        count(tree.nodes.len() as u128),
    ));
    let larger = sizes.iter().filter(|&&it| it > least).count();
    let mut room_for_ties = 0..MOST_PATHS - larger;
    tree.rebuild(|node, _| {
        let size = node.totals[Measure::OnStack];
        let is_kept = size > least || size == least && room_for_ties.next().is_some();
        if is_kept { Disposition::Keep(node.function) } else { Disposition::Splice }
    })
}

impl ChoiceSums {
    fn add_rows(
        &mut self,
        profile: &Profile,
        partition: &Partition,
        idle: &[u64],
        ids: &[FunctionId],
        are_kept: &[impl Fn(Relation) -> bool],
    ) {
        let caller =
            |path: &Record| partition.paths.get(path.link as usize).map_or(NONE, |it| it.function);
        let paths =
            partition.paths.iter().zip(idle).map(|(path, &idle)| (caller(path), path, idle));
        let records = paths.chain(partition.edges.iter().map(|edge| (edge.link, edge, 0)));
        for (caller, record, idle) in records.filter(|it| !it.1.values.is_zero()) {
            let add = |rows: &mut Rows, key, level: Level| {
                if level != Level::Uncounted {
                    rows.sums.entry(key).or_default().add(record, level, idle);
                }
                for (outermost, is_kept) in rows.outermost.iter_mut().zip(are_kept) {
                    if level.isolated_unless(is_kept) != level {
                        outermost.entry(key).or_default().add(record, Level::Outermost, 0);
                    }
                }
            };
            let function = ids[record.function as usize];
            add(&mut self.functions, (function, 0), record.nesting.function);
            if profile.function(record.function).instance.is_some() {
                add(&mut self.instances, (record.function, 0), record.nesting.instance);
            }
            if caller != NONE {
                add(&mut self.edges, (function, ids[caller as usize]), record.nesting.edge);
            }
        }
        for line in &partition.lines {
            let sum = self.lines.sums.entry((line.function, line.number)).or_default();
            sum.totals.add_record(&line.values, Level::Outermost);
        }
    }

    fn add_paths(
        &mut self,
        profile: &Profile,
        partition: &Partition,
        idle: &[u64],
        nodes: &FxHashMap<(u32, FunctionId, bool), u32>,
    ) {
        // Each path's node, and whether the node is the path's own or, if that was cut, an ancestor's.
        let mut placed: Vec<(u32, bool)> = Vec::with_capacity(partition.paths.len());
        for (path, &idle) in partition.paths.iter().zip(idle) {
            let (parent, is_exact) =
                placed.get(path.link as usize).copied().unwrap_or((NONE, true));
            let is_spawned = profile.is_logical && path.logical != NONE;
            let own = nodes.get(&(parent, path.function, is_spawned)).filter(|_| is_exact);
            let node = own.copied().unwrap_or(parent);
            placed.push((node, own.is_some()));
            if node != NONE && !path.values.is_zero() {
                let sum = self.paths.entry(node).or_default();
                sum.add(path, Level::Outermost, idle);
                sum.totals[Measure::Calls] -=
                    u128::from(path.values.get(Measure::Calls) * u64::from(own.is_none()));
            }
        }
    }

    /// Each table is a flat list of numbers: a row's key, its columns, and the next row's.
    fn to_json(&self, choice: Choice, measures: &[Measure], own: &[Measure]) -> Json {
        let [thread, tag, process] = choice;
        let numbers = |key: &[u32], sum: &Sum, measures: &[Measure]| -> Vec<u64> {
            let values = measures.iter().map(|&it| sum.totals[it]).chain([sum.idle]);
            let values = values.map(|it| it.try_into().unwrap_or(u64::MAX));
            key.iter().map(|&it| it.into()).chain(values).collect()
        };
        let flat = |sums: &Table<Key>| -> Vec<u64> {
            sums.iter().flat_map(|(key, sum)| numbers(&[key.0, key.1], sum, measures)).collect()
        };
        let table = |rows: &Rows| json!({"rows": flat(&rows.sums), "outermost": rows.outermost.each_ref().map(flat)});
        json!({
            "thread": thread,
            "tag": tag,
            "process": process,
            "threads": {"rows": thread.map_or(Vec::new(), |it| numbers(&[it as u32, 0], &self.thread, measures)), "outermost": []},
            "functions": table(&self.functions),
            "instances": table(&self.instances),
            "edges": table(&self.edges),
            "lines": table(&self.lines),
            "paths": self.paths.iter().flat_map(|(&node, sum)| numbers(&[node], sum, own)).collect::<Vec<_>>(),
        })
    }
}
