//! The call tree: the real paths of any number of partitions, laid over each other.

use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    Cause, Clock, Combine, Error, FunctionId, Level, Measure, NONE, Partition, PartitionKey,
    Profile, Result, STORED, Source, Totals, remap,
};

/// What the width of a flame stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weight {
    /// Time on the stack.
    #[default]
    Wall,
    Cpu,
    Wait,
    Cause(Cause),
    Gc,
    /// The wall time of [`Profile::as_latency`].
    Latency,
}

impl Weight {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Wall, Self::Cpu, Self::Wait].into_iter().chain(Self::parts()).chain([Self::Latency])
    }

    /// The weights that are a part of waiting or of computing, which a profile may lack.
    pub fn parts() -> impl Iterator<Item = Self> + Clone {
        Cause::ALL.map(Self::Cause).into_iter().chain([Self::Gc])
    }

    /// Whether the profiler's overhead can be subtracted from this weight.
    pub fn has_overhead(self) -> bool {
        matches!(self, Self::Wall | Self::Cpu)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
            _ => self.measure().name().trim_end_matches("_tsub"),
        }
    }

    /// The weight's measure, without callees.
    pub fn measure(self) -> Measure {
        match self {
            Self::Wall | Self::Latency => Measure::WallOwn,
            Self::Cpu => Measure::CpuOwn,
            Self::Wait => Measure::WaitOwn,
            Self::Cause(cause) => cause.own(),
            Self::Gc => Measure::GcOwn,
        }
    }

    pub fn own(self, totals: &Totals) -> u128 {
        self.pick(totals, [Measure::WallOwn, Measure::CpuOwn, self.measure()])
    }

    pub fn total(self, totals: &Totals) -> u128 {
        let total = if let Self::Cause(cause) = self { cause.total() } else { Measure::GcTotal };
        self.pick(totals, [Measure::OnStack, Measure::CpuTotal, total])
    }

    fn pick(self, totals: &Totals, [wall, cpu, part]: [Measure; 3]) -> u128 {
        match self {
            Self::Wall | Self::Latency => totals[wall],
            Self::Cpu => totals[cpu],
            Self::Wait => totals[wall].saturating_sub(totals[cpu]),
            Self::Cause(_) | Self::Gc => totals.get(part, Clock::Wall).unwrap_or(0),
        }
    }

    /// The profile to read this weight from: `profile` itself, or its latency profile.
    pub fn source(self, profile: &Arc<Profile>) -> Result<Arc<Profile>> {
        self.check(profile)?;
        if self == Self::Latency { profile.as_latency().map(Arc::new) } else { Ok(profile.clone()) }
    }

    /// Fails if some of the profile lacks this weight, which would otherwise be drawn as zero.
    pub fn check(self, profile: &Profile) -> Result<()> {
        if !matches!(self, Self::Cause(_) | Self::Gc) || profile.has(self.measure()) {
            return Ok(());
        }
        let why =
            profile.cause_caveats().pop().unwrap_or("other profilers do not record it".into());
        Err(Error::Usage(format!("some of the input has no {} time: {why}", self.name())))
    }
}

impl FromStr for Weight {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all().find(|weight| weight.name() == name).ok_or_else(|| {
            let names = Self::all().map(Self::name).collect::<Vec<_>>().join(", ");
            Error::Usage(format!("measure must be one of {names}, not {name:?}"))
        })
    }
}

#[derive(Clone, Debug)]
pub struct TreeNode {
    /// An earlier node, or [`NONE`].
    pub parent: u32,
    pub depth: u32,
    pub function: FunctionId,
    pub is_spawned: bool,
    pub totals: Totals,
}

/// Nodes in depth-first order, the sibling with the most wall time first. Flat, so that no depth
/// of calls can overflow the stack.
#[derive(Clone, Debug, Default)]
pub struct CallTree {
    pub nodes: Vec<TreeNode>,
}

impl Profile {
    /// Why some of the profile's calls have no paths, if that is so.
    pub fn missing_paths(&self) -> Option<&'static str> {
        let (key, _) = self.partitions.iter().find(|(_, partition)| partition.lacks_paths)?;
        Some(match self.session(key.session).source {
            Source::YappiRs => {
                "it was saved from filtered function stats or from thread stats; save a snapshot instead"
            }
            Source::Pstats => "pstats files keep only caller-callee pairs",
            Source::YstatCpu | Source::YstatWall => "yappi's files keep only caller-callee pairs",
        })
    }

    /// What a reader should know before trusting the call paths.
    pub fn path_caveats(&self) -> Vec<String> {
        let overflow = self.has_overflow().then(|| {
            "the path budget was reached, so some paths are folded; totals and edges are still exact".into()
        });
        let missing =
            self.missing_paths().map(|why| format!("some of the input has no call paths: {why}"));
        overflow.into_iter().chain(missing).collect()
    }

    pub fn require_paths(&self) -> Result<()> {
        let has_paths = self.partitions.iter().any(|(_, partition)| !partition.paths.is_empty());
        match self.missing_paths() {
            Some(why) if !has_paths => {
                Err(Error::Usage(format!("this profile has no call paths: {why}")))
            }
            _ => Ok(()),
        }
    }

    pub fn call_tree(&self) -> Result<CallTree> {
        self.require_paths()?;
        Ok(CallTree::of(self, &self.partitions).trimmed(self))
    }
}

impl CallTree {
    /// `partitions` are some of the profile's.
    pub fn of<'a>(
        profile: &Profile,
        partitions: impl IntoIterator<Item = &'a (PartitionKey, Partition)>,
    ) -> Self {
        let (mut builder, partial_of) = (Builder::default(), profile.partial_by_id());
        for (key, partition) in partitions {
            let absent = profile.session(key.session).absent();
            let mut placed: Vec<u32> = Vec::with_capacity(partition.paths.len());
            for path in &partition.paths {
                let parent = remap(&placed, path.link);
                let is_spawned = profile.is_logical && path.logical != NONE;
                let node = builder.child(parent, path.function, is_spawned);
                let above = builder.nodes.get(parent as usize).map(|it| it.totals.partial);
                let totals = &mut builder.nodes[node as usize].totals;
                totals.is_less_overhead = profile.is_less_overhead;
                totals.partial = partial_of(path.function).max(above.unwrap_or_default());
                totals.add_sparse(&path.values, Level::Outermost);
                totals.absent.add(absent);
                placed.push(node);
            }
        }
        builder.finish()
    }

    /// Drops the callers that lead to a tag's or a capture's calls but are not part of it.
    pub fn trimmed(self, profile: &Profile) -> Self {
        let is_lead_in =
            |node: &TreeNode, parent| parent == NONE && has_no_own_values(&node.totals);
        // A latency profile has no such callers, though a call that only awaits its callee looks like one.
        if profile.is_latency() || !self.nodes.iter().any(|node| is_lead_in(node, node.parent)) {
            return self;
        }
        self.rebuild(|node, parent| match is_lead_in(node, parent) {
            true => Disposition::Splice,
            false => Disposition::Keep(node.function),
        })
    }

    /// A new tree with each node's fate decided from the node and its parent in the new tree.
    pub fn rebuild(&self, mut fate: impl FnMut(&TreeNode, u32) -> Disposition) -> Self {
        let mut builder = Builder::default();
        let mut placed: Vec<u32> = Vec::with_capacity(self.nodes.len());
        // When the root of spawned work is spliced out, its children count as spawned.
        let mut spliced_roots = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let parent = remap(&placed, node.parent);
            let is_spawned =
                node.is_spawned || spliced_roots.get(node.parent as usize) == Some(&true);
            let fate = fate(node, parent);
            spliced_roots.push(is_spawned && matches!(fate, Disposition::Splice));
            let (target, totals) = match fate {
                Disposition::Keep(function) => {
                    (builder.child(parent, function, is_spawned), node.totals)
                }
                Disposition::Splice => {
                    let values = node.totals.values.own_times();
                    (parent, Totals { values, ..Totals::lacking(node.totals.absent) })
                }
            };
            if let Some(target) = builder.nodes.get_mut(target as usize) {
                target.totals.add(&totals);
            }
            placed.push(target);
        }
        builder.finish()
    }

    /// Depth first, the sibling with the largest key first.
    pub fn sorted_by<K: Ord>(self, key: impl Fn(&TreeNode) -> K) -> Self {
        let nodes = self.nodes;
        let mut by_parent: Vec<u32> = (0..nodes.len() as u32).collect();
        by_parent.sort_by_cached_key(|&index| {
            let node = &nodes[index as usize];
            (node.parent, key(node))
        });
        let children = |parent: u32| {
            let first = by_parent.partition_point(|&index| nodes[index as usize].parent < parent);
            let nodes = &nodes;
            by_parent[first..].iter().take_while(move |&&i| nodes[i as usize].parent == parent)
        };
        let mut ordered = Vec::with_capacity(nodes.len());
        let mut pending: Vec<(u32, u32)> = children(NONE).map(|&root| (root, NONE)).collect();
        while let Some((index, parent)) = pending.pop() {
            pending.extend(children(index).map(|&child| (child, ordered.len() as u32)));
            ordered.push(TreeNode { parent, ..nodes[index as usize] });
        }
        Self { nodes: ordered }
    }

    pub fn total(&self, weight: Weight) -> u128 {
        self.nodes.iter().map(|node| weight.own(&node.totals)).sum()
    }
}

/// The inclusive times of the whole tree.
pub fn sum_of_roots(nodes: &[TreeNode]) -> Totals {
    let mut sum = Totals::default();
    for TreeNode { totals, .. } in nodes.iter().filter(|node| node.parent == NONE) {
        for column in STORED.iter().filter(|it| matches!(it.combine, Combine::Inclusive(_))) {
            sum[column.measure] += totals[column.measure];
        }
        sum.absent.add(totals.absent);
        sum.partial = sum.partial.max(totals.partial);
    }
    sum
}

/// The pairs of an inclusive measure and the own measure that a tree sums it from.
fn summed_from_own() -> impl Iterator<Item = (Measure, Measure)> {
    STORED.iter().filter_map(|column| match column.combine {
        Combine::Inclusive(own) => Some((column.measure, own?)),
        _ => None,
    })
}

fn has_no_own_values(totals: &Totals) -> bool {
    let mut own = totals.values;
    for (total, _) in summed_from_own() {
        own[total] = 0;
    }
    own.is_zero()
}

pub enum Disposition {
    Keep(FunctionId),
    /// Removes the node. Its parent takes its own time and its children.
    Splice,
}

#[derive(Default)]
struct Builder {
    nodes: Vec<TreeNode>,
    index: FxHashMap<(u32, FunctionId, bool), u32>,
}

impl Builder {
    fn child(&mut self, parent: u32, function: FunctionId, is_spawned: bool) -> u32 {
        *self.index.entry((parent, function, is_spawned)).or_insert_with(|| {
            let depth = self.nodes.get(parent as usize).map_or(0, |parent| parent.depth + 1);
            let totals = Totals::default();
            self.nodes.push(TreeNode { parent, depth, function, is_spawned, totals });
            self.nodes.len() as u32 - 1
        })
    }

    fn finish(self) -> CallTree {
        let mut nodes = self.nodes;
        // Totals are summed from own times: a caller may belong to a partition that is not here.
        for node in &mut nodes {
            for (total, own) in summed_from_own() {
                node.totals[total] = node.totals[own];
            }
        }
        for index in (0..nodes.len()).rev() {
            let (earlier, [node, ..]) = nodes.split_at_mut(index) else { continue };
            if let Some(parent) = earlier.get_mut(node.parent as usize) {
                for (total, _) in summed_from_own() {
                    parent.totals[total] += node.totals[total];
                }
                parent.totals.absent.add(node.totals.absent);
            }
        }
        CallTree { nodes }.sorted_by(|it| it.totals[Measure::OnStack] + it.totals[Measure::Awaited])
    }
}
