//! The canonical form of a partition: equal content gives an equal form, whatever order it arrived in.
//!
//! Paths are sorted by index and built one at a time, so that a large partition is never copied.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use yrs_system::memory::prefetch;

use crate::{
    FunctionId, Latency, LogicalPath, LogicalPathKey, NONE, Partition, Record, Result, remap,
};

/// How many paths ahead to prefetch, since the canonical order jumps about in memory.
const FETCHED_AHEAD: usize = 16;

/// A tree's nodes in depth-first order, with siblings of equal key grouped into one set. A recorder makes nodes in
/// much that order, so following it finds most of them in the processor's cache.
struct Order {
    /// Indices of nodes. Each set's are together.
    members: Vec<u32>,
    /// The index of each node's set.
    set_of: Vec<u32>,
    sets: u32,
}

impl Order {
    fn of<T, K: Ord>(nodes: &[T], parent: impl Fn(&T) -> u32, key: impl Fn(&T) -> K) -> Self {
        // Linked lists of siblings: `first` by parent, with the roots' list last, and `next` by node. Once a
        // node has its place, its entry in `next` is its set instead.
        let (mut first, mut next) = (vec![NONE; nodes.len() + 1], vec![NONE; nodes.len()]);
        for (index, node) in (0..).zip(nodes) {
            let list = &mut first[nodes.len().min(parent(node) as usize)];
            next[index as usize] = std::mem::replace(list, index);
        }
        let key = |index: &u32| key(&nodes[*index as usize]);
        let (mut members, mut sets) = (Vec::with_capacity(nodes.len()), 0);
        // The sets that have yet to be placed, with the next one last: their members, and their sizes.
        let (mut pending, mut sizes) = (Vec::new(), Vec::new());
        let mut parents = &[nodes.len() as u32][..];
        loop {
            let known = pending.len();
            for &parent in parents {
                let mut child = first[parent as usize];
                while child != NONE {
                    pending.push(child);
                    child = next[child as usize];
                }
            }
            let children = &mut pending[known..];
            children.sort_unstable_by_key(|it| Reverse(key(it)));
            sizes.extend(children.chunk_by(|a, b| key(a) == key(b)).map(<[_]>::len));
            let Some(size) = sizes.pop() else { return Self { members, set_of: next, sets } };
            members.extend(pending.drain(pending.len() - size..));
            parents = &members[members.len() - size..];
            for &member in parents {
                next[member as usize] = sets;
            }
            sets += 1;
        }
    }

    /// The members of each set.
    fn iter(&self) -> impl Iterator<Item = &[u32]> {
        self.members.chunk_by(|&a, &b| self.set_of[a as usize] == self.set_of[b as usize])
    }
}

pub struct Canonical<'a> {
    /// The partition without its paths.
    pub rest: Partition,
    paths: &'a [Record],
    order: Order,
    new_functions: &'a [FunctionId],
    new_logical_paths: Vec<u32>,
}

impl<'a> Canonical<'a> {
    pub fn of(partition: &'a Partition, new_functions: &'a [FunctionId]) -> Result<Self> {
        let function = |id: FunctionId| new_functions[id as usize];
        let mut rest = partition.without_paths();
        rest.renumber(function);
        let old = std::mem::take(&mut rest.logical_paths);
        let on_old = (
            std::mem::take(&mut rest.stalls),
            std::mem::take(&mut rest.breakdown),
            std::mem::take(&mut rest.operations),
        );
        rest = rest.deduplicated()?;
        rest.timeline.trim();
        rest.edges.sort_unstable_by_key(Record::key);
        rest.lines.sort_unstable_by_key(|line| (line.function, line.number));

        let order = Order::of(&old, |it| it.key.parent, |it| (it.key.function, it.key.is_spawned));
        for members in order.iter() {
            let LogicalPath { key, .. } = old[members[0] as usize];
            let mut latency = Latency::default();
            for &index in members {
                latency.add(old[index as usize].latency);
            }
            let key = LogicalPathKey { parent: remap(&order.set_of, key.parent), ..key };
            rest.logical_paths.push(LogicalPath { key, latency });
        }
        let new_logical_paths = order.set_of;
        (rest.stalls, rest.breakdown, rest.operations) = on_old;
        rest.move_logical_paths(&new_logical_paths);

        let key = |it: &Record| {
            (function(it.function), remap(&new_logical_paths, it.logical), it.nesting)
        };
        let order = Order::of(&partition.paths, |it| it.link, key);
        Ok(Self { rest, paths: &partition.paths, order, new_functions, new_logical_paths })
    }

    /// The index of each of [`Self::paths`] that has a [`Record::logical`], and that logical path.
    pub fn roots(&self) -> Vec<(u32, u32)> {
        let roots = self.paths.iter().zip(&self.order.set_of).filter(|it| it.0.logical != NONE);
        let renumbered = |path: &Record| remap(&self.new_logical_paths, path.logical);
        let in_order: BTreeMap<_, _> = roots.map(|(path, &set)| (set, renumbered(path))).collect();
        in_order.into_iter().collect()
    }

    /// The number of [`Self::paths`].
    pub fn count(&self) -> usize {
        self.order.sets as usize
    }

    pub fn paths(&self) -> impl Iterator<Item = Result<Record>> {
        let mut ahead = self.order.members.iter().skip(FETCHED_AHEAD);
        self.order.iter().map(move |members| {
            for &later in ahead.by_ref().take(members.len()) {
                prefetch(&self.paths[later as usize]);
            }
            let mut sum = self.paths[members[0] as usize].clone();
            for &member in &members[1..] {
                sum.values.add(&self.paths[member as usize].values)?;
            }
            let link = remap(&self.order.set_of, sum.link);
            let function = self.new_functions[sum.function as usize];
            Ok(Record {
                link,
                function,
                logical: remap(&self.new_logical_paths, sum.logical),
                ..sum
            })
        })
    }
}
