//! Profiles whose paths are the logical ones, so that every view of paths can show those.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::{
    CallTree, CodeFilter, Error, Function, FunctionId, FunctionKind, Latency, Level, LogicalPath,
    Measure, NONE, Nesting, Partition, Profile, Record, Result, Role, Spent, Stalls, Values, prune,
};

/// In the paths that are made here, [`Record::logical`] only says whether a record is spawned.
const SPAWNED: u32 = 0;

/// Stalls that have the same culprit.
pub struct StallRow {
    pub coroutine: FunctionId,
    /// The function that had most of the step.
    pub culprit: FunctionId,
    /// The innermost function between the two that is not a library's, if any.
    pub own: Option<FunctionId>,
    pub stalls: Stalls,
}

fn as_records(partition: &Partition) -> Vec<Record> {
    let record = |LogicalPath { key, .. }: &LogicalPath| {
        let logical = if key.is_spawned { SPAWNED } else { NONE };
        Record { link: key.parent, function: key.function, logical, ..Record::default() }
    };
    partition.logical_paths.iter().map(record).collect()
}

/// Makes a thread's or a job's own function its root, skipping runners. Drops paths that lead to no work.
fn tidied(mut paths: Vec<Record>, roles: &[Role]) -> Vec<Record> {
    // For each path that is a runner of spawned work, the path that spawned the work.
    let mut starters: Vec<Option<u32>> = Vec::with_capacity(paths.len());
    for path in &mut paths {
        let above = starters.get(path.link as usize).copied().flatten();
        let role = roles.get(path.function as usize);
        let starter = if path.logical == SPAWNED { Some(path.link) } else { above };
        starters.push(starter.filter(|_| role == Some(&Role::Runner)));
        if let Some(starter) = above.filter(|_| role == Some(&Role::None)) {
            (path.link, path.logical) = (starter, SPAWNED);
        }
    }
    let has_work = paths.iter().map(|path| !path.values.is_zero()).collect();
    prune(&mut paths, has_work, |path| &mut path.link);
    paths
}

impl Profile {
    fn with_paths(&self, paths_of: impl Fn(&Partition) -> Vec<Record>) -> Result<Self> {
        if !self.has(Measure::AwaitedOwn) {
            let why = "it is from an earlier release or another profiler";
            return Err(Error::Usage(format!("some of the input has no logical paths: {why}")));
        }
        let roles: Vec<_> = self.functions.iter().map(Function::role).collect();
        let mut changed = Self { is_logical: true, ..self.clone() };
        for (_, partition) in &mut changed.partitions {
            partition.paths = tidied(paths_of(partition), &roles);
        }
        Ok(changed)
    }

    pub fn as_logical(&self) -> Result<Self> {
        self.with_paths(|partition| {
            let mut paths = as_records(partition);
            let first = paths.len() as u32;
            let mut operations = Vec::new();
            // The calls that made an operation have its time on the stack, so its own frame has that as awaited.
            for (key, sums) in &partition.operations {
                let Some(path) = paths.get(key.logical as usize) else { continue };
                let (link, function) = (path.link, path.function);
                let values = Values::of([
                    (Measure::Calls, sums.calls),
                    (Measure::Awaited, sums.time),
                    (Measure::MaxCall, sums.longest),
                ]);
                operations.push(Record {
                    link,
                    function,
                    values: values.into(),
                    ..Record::default()
                });
            }
            for path in &partition.paths {
                let (link, logical) = match partition.logical_paths.get(path.logical as usize) {
                    Some(logical) => (logical.key.parent, SPAWNED),
                    None => (path.link.saturating_add(first), path.logical),
                };
                paths.push(Record { link, logical, ..path.clone() });
            }
            paths.extend(operations);
            paths
        })
    }

    /// A profile whose only measure, wall time, is the latency. Awaiting is a frame of its own, and so is time
    /// in other tags' blocks if the profile has only one tag.
    pub fn as_latency(&self) -> Result<Self> {
        let marker = self.functions.len() as FunctionId;
        let own = |time| Values::of([(Measure::WallOwn, time)]).into();
        let mut tags = self.partitions.iter().map(|(key, _)| &key.tag);
        let lacks_inner_tags = tags.all(|tag| tag.is_some() && *tag == self.partitions[0].0.tag);
        let mut is_recorded = vec![false; self.functions.len()];
        for (_, record) in self.partitions.iter().flat_map(|(_, partition)| partition.calls()) {
            is_recorded[record.function as usize] = true;
        }
        for (id, function) in self.functions.iter().enumerate() {
            is_recorded[id] |= function.is_operation();
        }
        let mut latency = self.with_paths(|partition| {
            let (mut paths, mut is_lead_in) = (as_records(partition), Vec::new());
            for (link, logical) in (0..).zip(&partition.logical_paths) {
                // The callers that only lead to a tag's work are left out.
                let is_first = is_lead_in.get(logical.key.parent as usize) != Some(&false);
                let is_idle = logical.latency == Latency::default();
                is_lead_in.push(is_first && is_idle && !is_recorded[logical.key.function as usize]);
                if is_first {
                    paths[link as usize].link = NONE;
                }
                paths[link as usize].values = own(logical.latency[Spent::OnStack]);
                let in_tag = logical.latency[Spent::InTag] * u64::from(lacks_inner_tags);
                for (function, time) in (marker..).zip([in_tag, logical.latency[Spent::Awaiting]]) {
                    paths.push(Record { link, function, values: own(time), ..Record::default() });
                }
            }
            paths
        })?;
        let stand_in = |kind, qualname| Function { kind, qualname, ..Function::default() };
        latency.functions.push(stand_in(FunctionKind::InnerTag, "[inner tag]".into()));
        latency.functions.push(stand_in(FunctionKind::Awaiting, "[await]".into()));
        for session in &mut latency.sessions {
            session.measures = Some([Measure::OnStack, Measure::WallOwn].into_iter().collect());
        }
        for at in 0..latency.partitions.len() {
            latency.partitions[at].1 =
                partition_of(&CallTree::of(&latency, [&latency.partitions[at]]));
        }
        latency.partitions.retain(|(_, partition)| !partition.paths.is_empty());
        Ok(latency)
    }

    /// Turns paths into edges, with each call's caller being the nearest that the filter allows.
    pub fn with_callers_among(&self, filter: &CodeFilter) -> Self {
        let is_allowed: Vec<_> = self.functions.iter().map(|it| filter.allows(it)).collect();
        let mut changed = self.clone();
        for (_, partition) in &mut changed.partitions {
            // For each path, its innermost allowed function, and whether that is the path's own function.
            let mut nearest: Vec<(FunctionId, bool)> = Vec::with_capacity(partition.paths.len());
            for mut path in std::mem::take(&mut partition.paths) {
                let (link, is_direct) =
                    nearest.get(path.link as usize).copied().unwrap_or((NONE, true));
                let is_shown = is_allowed[path.function as usize];
                nearest.push((if is_shown { path.function } else { link }, is_shown));
                if !is_direct {
                    path.nesting.edge = path.nesting.function;
                }
                partition.edges.push(Record { link, ..path });
            }
        }
        changed
    }

    /// Longest first.
    pub fn stalls(&self) -> Vec<StallRow> {
        let mut sums: IndexMap<_, Stalls> = IndexMap::new();
        for (_, Partition { logical_paths, stalls, .. }) in &self.partitions {
            for (&(logical, coroutine), stalls) in stalls {
                let culprit = logical_paths[logical as usize].key;
                let outwards = std::iter::successors(Some(culprit), |it| {
                    let parent = logical_paths.get(it.parent as usize)?;
                    (it.function != coroutine).then_some(parent.key)
                });
                let is_users = |it: &Function| it.is_code() && !it.is_library();
                let own = outwards.map(|it| it.function).find(|&it| is_users(self.function(it)));
                sums.entry((coroutine, culprit.function, own)).or_default().add(stalls);
            }
        }
        sums.sort_by(|_, a, _, b| b.longest.cmp(&a.longest));
        let row =
            |((coroutine, culprit, own), stalls)| StallRow { coroutine, culprit, own, stalls };
        sums.into_iter().map(row).collect()
    }
}

/// Turns a tree back into a partition, marking recursion so that function rows can be summed from it.
fn partition_of(tree: &CallTree) -> Partition {
    let (mut stack, mut open) = (Vec::new(), FxHashMap::<FunctionId, u32>::default());
    let mut partition = Partition::default();
    for node in &tree.nodes {
        for function in stack.drain(node.depth as usize..) {
            *open.entry(function).or_default() -= 1;
        }
        stack.push(node.function);
        let count = open.entry(node.function).and_modify(|count| *count += 1).or_insert(1);
        let level = if *count > 1 { Level::Recursive } else { Level::Outermost };
        let value = |measure| (measure, node.totals[measure].try_into().unwrap_or(u64::MAX));
        let values = Values::of([Measure::OnStack, Measure::WallOwn].map(value));
        partition.values[Measure::OnStack] =
            partition.values[Measure::OnStack].saturating_add(values[Measure::WallOwn]);
        partition.paths.push(Record {
            link: node.parent,
            function: node.function,
            logical: if node.is_spawned { SPAWNED } else { NONE },
            nesting: Nesting::default().map(|_| level),
            values: values.into(),
        });
    }
    partition
}
