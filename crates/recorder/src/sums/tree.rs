//! The nodes that calls are booked to: one partition's values for one path.
//!
//! Once the budget of nodes is spent, a call that has none is booked to a node for just its caller
//! and itself, which keeps totals and edges exact. Its own time also goes to an *overflow* node
//! under the last real one, so that the tree still adds up.

mod booking;
mod walk;

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{NONE, Result};
use yrs_system::memory::prefetch;

use super::absorbed::Absorbed;
use super::budget::{Budget, Reservation};
use super::node::{Key, Node, Origin};
use super::node_cache::NodeCache;
use super::paths::{Caller, OVERFLOW, Paths};
use super::values::{PathValues, RareValues};
use super::{Enclosures, Partitions};
use crate::{Callee, NodeId, NodeRef, PartitionId, PathId, table_bytes};

/// Parents come before their children.
#[derive(Default)]
#[repr(C)]
pub struct Tree {
    nodes: Vec<Node>,
    /// The predicted next node. Programs repeat themselves, so this usually saves the lookup.
    guessed: NodeId,
    /// Twice the id of the node last entered or left, and one more if it was left.
    last_visit: u32,
    cache: NodeCache,
    pub paths: Paths,
    rare: Vec<RareValues>,
    /// Nodes that another has replaced as their path's latest. No other node needs looking up, so
    /// a request that runs undisturbed puts nothing here.
    displaced: HashTable<NodeId>,
    /// The nodes past the budget, and those made by [`Self::variant`].
    edges: FxHashMap<(PathId, PartitionId, Enclosures), NodeId>,
    reservation: Reservation,
    #[cfg(test)]
    pub finished_calls: Vec<(yrs_model::FunctionId, u64)>,
}

impl Tree {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self {
            reservation: Reservation::new(budget),
            guessed: NONE,
            last_visit: NONE,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node for a call from `parent`, if it is the predicted one. The root of started work never is.
    #[inline(always)]
    pub fn guess(&self, parent: NodeId, callee: Callee, partition: PartitionId) -> Option<NodeId> {
        self.if_right(self.guessed, parent, callee, partition)
    }

    /// The node for a call from `parent`, if it is in the cache. It is predicted next time.
    #[inline(always)]
    pub fn recall(
        &mut self,
        parent: NodeId,
        callee: Callee,
        partition: PartitionId,
    ) -> Option<NodeId> {
        let cached = self.cache.get(Origin { parent, partition, site: callee.site });
        self.if_right(cached, parent, callee, partition).inspect(|&it| self.guess_next_time(it))
    }

    #[inline(always)]
    fn if_right(
        &self,
        id: NodeId,
        parent: NodeId,
        callee: Callee,
        partition: PartitionId,
    ) -> Option<NodeId> {
        let is_right = self.nodes.get(id as usize)?.origin()
            == Origin { parent, partition, site: callee.site };
        (is_right && callee.logical == NONE).then_some(id)
    }

    /// Makes this the predicted node. Says whether it was not already.
    #[inline(always)]
    pub fn predict(&mut self, node: NodeId) -> bool {
        std::mem::replace(&mut self.guessed, node) != node
    }

    pub fn forget_guess(&mut self) {
        self.guessed = NONE;
    }

    /// Notes that a call has begun at the node, or has `left` the stack.
    #[inline(always)]
    pub fn pass(&mut self, node: NodeId, left: bool) {
        self.guessed = self[node].guesses[usize::from(left)];
        self.last_visit = 2 * node + u32::from(left);
    }

    #[inline(always)]
    fn guess_next_time(&mut self, node: NodeId) {
        if let Some(visited) = self.nodes.get_mut(self.last_visit as usize / 2) {
            visited.guesses[self.last_visit as usize % 2] = node;
        }
    }

    #[inline(always)]
    fn remember(&mut self, node: NodeId, callee: Callee) {
        if callee.logical == NONE {
            self.guess_next_time(node);
            self.cache.put(self[node].origin(), node);
        }
    }

    /// The node for a call from the node `parent`, whose path is `from`. It is made if that takes no look at
    /// the stack. Otherwise the error is the call's path, if that is known: follow up with [`Self::create`].
    #[inline(always)]
    pub fn look_up(
        &mut self,
        (from, parent): (PathId, NodeId),
        (callee, partition): (Callee, PartitionId),
        partitions: &mut Partitions,
    ) -> std::result::Result<NodeRef, Option<PathId>> {
        let path = self.paths.find(Caller::Path(from), callee).ok_or(None)?;
        let key = Key { path, parent, partition };
        let node =
            self.find(key).or_else(|| self.create_plain(key, partitions)).ok_or(Some(path))?;
        self.remember(node, callee);
        Ok(NodeRef { path, node, overflow: NONE })
    }

    #[inline(always)]
    fn find(&mut self, key: Key) -> Option<NodeId> {
        let latest = self.paths[key.path].latest;
        if self.nodes.get(latest as usize).is_some_and(|it| it.key() == key) {
            return Some(latest);
        }
        if self.displaced.is_empty() { None } else { self.find_displaced(key) }
    }

    #[inline(never)]
    fn find_displaced(&mut self, key: Key) -> Option<NodeId> {
        let hash = FxBuildHasher.hash_one(key);
        let found = *self.displaced.find(hash, |&id| self[id].key() == key)?;
        self.make_latest(key, found);
        Some(found)
    }

    /// What was called at this place, and in which partition.
    #[inline]
    pub fn key_of(&self, place: NodeRef) -> (Callee, PartitionId) {
        (self.paths.callee(place.path), self[place.node].partition)
    }

    #[inline(always)]
    pub fn is_place_for(&self, at: NodeRef, from: (NodeId, PartitionId), callee: Callee) -> bool {
        let node = &self[at.node];
        (node.parent, node.partition) == from && node.site == callee.site
    }

    /// The node of the call that this node's calls come from.
    #[inline(always)]
    pub fn parent(&self, node: NodeId) -> NodeId {
        self[node].parent
    }

    /// For a node within the budget.
    #[inline(always)]
    pub fn place_of(&self, node: NodeId) -> NodeRef {
        NodeRef { path: self[node].path, node, overflow: NONE }
    }

    /// [`NONE`] for [`NONE`].
    #[inline(always)]
    pub fn path_of(&self, node: NodeId) -> PathId {
        self.nodes.get(node as usize).map_or(NONE, |it| it.path)
    }

    #[inline(always)]
    fn make_latest(&mut self, key: Key, node: NodeId) {
        let old = std::mem::replace(&mut self.paths[key.path].latest, node);
        if old != NONE && !self[old].is_displaced {
            self.displace(old);
        }
    }

    #[inline(never)]
    fn displace(&mut self, node: NodeId) {
        self[node].is_displaced = true;
        let hash = |&id: &NodeId| FxBuildHasher.hash_one(self.nodes[id as usize].key());
        self.displaced.insert_unique(hash(&node), node, hash);
    }

    /// The fast path of [`Self::create`], for a known path that is not recursive.
    #[inline(always)]
    fn create_plain(&mut self, key: Key, partitions: &mut Partitions) -> Option<NodeId> {
        if self.paths[key.path].is_recursive() || !self.reservation.take_one() {
            return None;
        }
        let node = self.push(key, Enclosures::default(), partitions);
        self.make_latest(key, node);
        Some(node)
    }

    /// Creates the node for a call. `path` is `None` if the call's path is new too.
    #[inline]
    pub fn create(
        &mut self,
        from: NodeRef,
        path: Option<PathId>,
        (callee, partition): (Callee, PartitionId),
        enclosures: Enclosures,
        partitions: &mut Partitions,
    ) -> NodeRef {
        if from.overflow != NONE || !self.reservation.take_one() {
            return self.create_past_budget(from, (callee, partition), enclosures, partitions);
        }
        let path = path.unwrap_or_else(|| {
            let is_recursive = enclosures != Enclosures::default();
            self.paths.insert(Caller::Path(from.path), callee, is_recursive)
        });
        let key = Key { path, parent: from.node, partition };
        let node = self.push(key, enclosures, partitions);
        self.make_latest(key, node);
        self.remember(node, callee);
        NodeRef { path, node, overflow: NONE }
    }

    #[cold]
    fn create_past_budget(
        &mut self,
        from: NodeRef,
        (callee, partition): (Callee, PartitionId),
        enclosures: Enclosures,
        partitions: &mut Partitions,
    ) -> NodeRef {
        let (last_path, parent) = match self.nodes.get(from.overflow as usize) {
            Some(overflow) => (self.paths[overflow.path].parent(), overflow.parent),
            None => (from.path, from.node),
        };
        let path = self.intern_path(Caller::Path(last_path), OVERFLOW.into());
        let key = Key { path, parent, partition };
        let overflow = self.find(key).unwrap_or_else(|| {
            let node = self.push(key, Enclosures::default(), partitions);
            self.make_latest(key, node);
            node
        });
        let caller = if from.path == NONE { NONE } else { self.paths[from.path].site };
        let path = self.intern_path(Caller::Site(caller), Callee { logical: NONE, ..callee });
        let node = self.edges.get(&(path, partition, enclosures)).copied().unwrap_or_else(|| {
            let node = self.push(Key { path, parent: NONE, partition }, enclosures, partitions);
            *self.edges.entry((path, partition, enclosures)).or_insert(node)
        });
        NodeRef { path, node, overflow }
    }

    #[inline(always)]
    pub fn is_nested(&self, node: NodeId) -> bool {
        self[node].enclosures != Enclosures::default()
    }

    /// A node that differs from `node` only in its enclosures. No lookup for a call finds it.
    pub fn variant(
        &mut self,
        node: NodeId,
        enclosures: Enclosures,
        partitions: &mut Partitions,
    ) -> NodeId {
        let key = self[node].key();
        if enclosures == self[node].enclosures {
            return node;
        }
        self.edges.get(&(key.path, key.partition, enclosures)).copied().unwrap_or_else(|| {
            let variant = self.push(key, enclosures, partitions);
            *self.edges.entry((key.path, key.partition, enclosures)).or_insert(variant)
        })
    }

    /// The caller's path, if the caller is in another partition, and there are many more changes of
    /// partition between the caller and the bottom of the stack.
    pub(super) fn deep_caller(&self, node: NodeId) -> Option<PathId> {
        const MOST_NESTED_PARTITIONS: usize = 32;
        let caller = self.nodes.get(self[node].parent as usize)?;
        if caller.partition == self[node].partition {
            return None;
        }
        let outwards = std::iter::successors(Some(caller), |it| self.nodes.get(it.parent as usize));
        let mut changes =
            outwards.clone().zip(outwards.skip(1)).filter(|(a, b)| a.partition != b.partition);
        changes.nth(MOST_NESTED_PARTITIONS).map(|_| caller.path)
    }

    fn intern_path(&mut self, caller: Caller, callee: Callee) -> PathId {
        let known = self.paths.find(caller, callee);
        known.unwrap_or_else(|| self.paths.insert(caller, callee, false))
    }

    #[inline(always)]
    fn push(&mut self, key: Key, enclosures: Enclosures, partitions: &mut Partitions) -> NodeId {
        let id = self.nodes.len() as NodeId;
        partitions[key.partition].nodes.push(id);
        self.nodes.push(Node::new(key, self.paths[key.path].site, enclosures));
        id
    }

    #[inline]
    pub fn entry(&self, node: NodeId) -> PathValues<'_> {
        let node = &self[node];
        (node.path, node.enclosures, node.common(), self.rare.get(node.rare as usize))
    }

    #[inline]
    pub(super) fn empty(&mut self, node: NodeId) {
        self[node].clear();
        let rare = self[node].rare as usize;
        if let Some(rare) = self.rare.get_mut(rare) {
            rare.clear();
        }
    }

    /// Moves the nodes' values to `sum`. Returns how many of them had any.
    pub(super) fn absorb(&mut self, nodes: &[NodeId], sum: &mut Absorbed) -> Result<usize> {
        // A request's nodes have left the processor's cache. Fetching them all first lets the misses overlap.
        for node in nodes.iter().map(|&id| &self.nodes[id as usize]) {
            // Fetching entry zero instead saves a branch.
            let rare = if node.may_have_rare { node.rare } else { 0 };
            self.rare.get(rare as usize).inspect(|it| prefetch(*it));
        }
        let mut used = 0;
        for &id in nodes {
            let node = &mut self.nodes[id as usize];
            let has_rare = std::mem::take(&mut node.may_have_rare);
            let rare = self.rare.get_mut(node.rare as usize).filter(|it| has_rare && !it.is_zero());
            if node.is_zero() && rare.is_none() {
                continue;
            }
            sum.add(node.path, &node.enclosures, &node.common(), rare.as_deref())?;
            node.clear();
            if let Some(rare) = rare {
                rare.clear();
            }
            used += 1;
        }
        Ok(used)
    }

    /// Lets the next partition take the nodes' paths without the cost of displacing them. If their own partition
    /// runs again, it gets duplicate nodes, which do no harm.
    pub(super) fn release_paths(&mut self, nodes: &[NodeId]) {
        for &id in nodes {
            let latest = &mut self.paths[self.nodes[id as usize].path].latest;
            if *latest == id {
                *latest = NONE;
            }
        }
    }

    pub(super) fn has_budget_to_spare(&self) -> bool {
        self.reservation.has_half_of_budget_left()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self, node: &Node) -> bool {
        node.is_zero() && self.rare.get(node.rare as usize).is_none_or(RareValues::is_zero)
    }

    /// Drops the nodes that hold nothing and that neither `keep` nor a kept node needs. Returns the
    /// new ids, by old id.
    pub fn compact(&mut self, mut keep: Vec<bool>, partitions: &mut Partitions) -> Vec<NodeId> {
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if keep[id] || !self.is_empty(node) {
                keep[id] = true;
                if let Some(parent) = keep.get_mut(node.parent as usize) {
                    *parent = true;
                }
            } else if self.paths[node.path].latest == id as NodeId {
                self.paths[node.path].latest = NONE;
            }
        }
        for partition in partitions.iter_mut() {
            partition.nodes = Vec::new();
        }
        let mut old_rare = std::mem::take(&mut self.rare);
        let (mut new_ids, mut kept) = (vec![NONE; keep.len()], 0);
        for old_id in (0..keep.len()).filter(|&id| keep[id]) {
            let mut node = self.nodes[old_id];
            node.parent = new_ids.get(node.parent as usize).copied().unwrap_or(NONE);
            let latest = &mut self.paths[node.path].latest;
            if *latest == old_id as NodeId {
                *latest = kept;
            }
            if let Some(rare) = old_rare.get_mut(node.rare as usize) {
                node.rare = self.rare.len() as u32;
                self.rare.push(std::mem::take(rare));
            }
            partitions[node.partition].nodes.push(kept);
            (self.nodes[kept as usize], new_ids[old_id]) = (node, kept);
            kept += 1;
        }
        self.nodes.truncate(kept as usize);
        for guess in self.nodes.iter_mut().flat_map(|node| &mut node.guesses) {
            *guess = new_ids.get(*guess as usize).copied().unwrap_or(NONE);
        }
        (self.guessed, self.last_visit, self.cache) = (NONE, NONE, NodeCache::default());
        self.index_again();
        new_ids
    }

    /// Drops the paths that neither `keep` nor a node needs. Returns the new ids, by old id.
    pub(super) fn compact_paths(&mut self, mut keep: Vec<bool>) -> Vec<PathId> {
        for node in &self.nodes {
            keep[node.path as usize] = true;
        }
        let new_ids = self.paths.compact(keep);
        for node in &mut self.nodes {
            node.path = new_ids[node.path as usize];
        }
        self.nodes.shrink_to(2 * self.nodes.len());
        self.index_again();
        new_ids
    }

    fn index_again(&mut self) {
        (self.displaced, self.edges) = Default::default();
        let mut budgeted = 0;
        for id in 0..self.nodes.len() as NodeId {
            let Node { path, partition, enclosures, is_displaced, .. } = self[id];
            match self.paths[path].caller() {
                Caller::Site(_) => drop(self.edges.insert((path, partition, enclosures), id)),
                Caller::Path(_) => budgeted += usize::from(self.paths[path].site != OVERFLOW),
            }
            if is_displaced {
                self.displace(id);
            }
        }
        self.reservation.set(budgeted);
    }

    pub fn heap_bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>()
            + self.rare.capacity() * size_of::<RareValues>()
            + self.cache.heap_bytes()
            + self.paths.heap_bytes()
            + table_bytes::<NodeId>(self.displaced.capacity())
            + table_bytes::<(Key, Enclosures)>(self.edges.capacity())
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;
    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl IndexMut<NodeId> for Tree {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}
