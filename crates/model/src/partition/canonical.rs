//! The canonical form of a partition: equal content gives an equal form, whatever order it arrived in.
//!
//! Paths are sorted by index and built one at a time, so that a large partition is never copied.

use crate::{
    FunctionId, Latency, LogicalPath, LogicalPathKey, NONE, Partition, Record, Result, remap,
};

/// A tree's nodes in breadth-first order, with siblings of equal key grouped into one set.
struct Order {
    /// Indices of nodes.
    members: Vec<u32>,
    /// For each set, where it ends in `members`, and the index of its parent's set.
    sets: Vec<(u32, u32)>,
}

impl Order {
    fn of<T, K: Ord>(nodes: &[T], parent: impl Fn(&T) -> u32, key: impl Fn(&T) -> K) -> Self {
        // Linked lists of siblings: `first` by parent, with the roots' list last, and `next` by node.
        let (mut first, mut next) = (vec![NONE; nodes.len() + 1], vec![NONE; nodes.len()]);
        for (index, node) in (0..).zip(nodes) {
            let list = &mut first[nodes.len().min(parent(node) as usize)];
            next[index as usize] = std::mem::replace(list, index);
        }
        let present = |index: u32| (index != NONE).then_some(index);
        let children = |of: u32| {
            std::iter::successors(present(first[of as usize]), |&it| present(next[it as usize]))
        };
        let key = |index: &u32| key(&nodes[*index as usize]);
        let mut order = Self { members: Vec::with_capacity(nodes.len()), sets: Vec::new() };
        let (mut siblings, mut link): (Vec<_>, _) = (children(nodes.len() as u32).collect(), NONE);
        loop {
            siblings.sort_unstable_by_key(key);
            for set in siblings.chunk_by(|a, b| key(a) == key(b)) {
                order.members.extend(set);
                order.sets.push((order.members.len() as u32, link));
            }
            link = link.wrapping_add(1);
            if link as usize == order.sets.len() {
                return order;
            }
            siblings.clear();
            siblings.extend(order.set(link as usize).0.iter().flat_map(|&it| children(it)));
        }
    }

    fn set(&self, place: usize) -> (&[u32], u32) {
        let start = place.checked_sub(1).map_or(0, |before| self.sets[before].0);
        let (end, link) = self.sets[place];
        (&self.members[start as usize..end as usize], link)
    }

    fn iter(&self) -> impl ExactSizeIterator<Item = (&[u32], u32)> {
        (0..self.sets.len()).map(|place| self.set(place))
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
        let stalls = std::mem::take(&mut rest.stalls);
        rest = rest.deduplicated()?;
        rest.timeline.trim();
        rest.edges.sort_unstable_by_key(Record::key);
        rest.lines.sort_unstable_by_key(|line| (line.function, line.number));

        let mut new_logical_paths = vec![NONE; old.len()];
        let order = Order::of(&old, |it| it.key.parent, |it| (it.key.function, it.key.is_spawned));
        for (members, parent) in order.iter() {
            let mut latency = Latency::default();
            for &index in members {
                new_logical_paths[index as usize] = rest.logical_paths.len() as u32;
                latency.add(old[index as usize].latency);
            }
            let key = LogicalPathKey { parent, ..old[members[0] as usize].key };
            rest.logical_paths.push(LogicalPath { key, latency });
        }
        rest.stalls = stalls;
        rest.change_stalls(|(logical, coroutine)| (new_logical_paths[logical as usize], coroutine));

        let key = |it: &Record| {
            (function(it.function), remap(&new_logical_paths, it.logical), it.nesting)
        };
        let order = Order::of(&partition.paths, |it| it.link, key);
        Ok(Self { rest, paths: &partition.paths, order, new_functions, new_logical_paths })
    }

    fn logical_path_of(&self, members: &[u32]) -> u32 {
        remap(&self.new_logical_paths, self.paths[members[0] as usize].logical)
    }

    pub fn logical_paths_of_paths(&self) -> impl Iterator<Item = u32> {
        self.order.iter().map(|(members, _)| self.logical_path_of(members))
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = Result<Record>> {
        self.order.iter().map(|(members, link)| {
            let mut sum = self.paths[members[0] as usize].clone();
            for &member in &members[1..] {
                sum.values.add(&self.paths[member as usize].values)?;
            }
            let function = self.new_functions[sum.function as usize];
            Ok(Record { link, function, logical: self.logical_path_of(members), ..sum })
        })
    }
}
