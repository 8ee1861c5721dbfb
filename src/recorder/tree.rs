//! The nodes that calls are booked to.
//!
//! A *path* node stands for one call path. Once the budget of those is spent, a call on a new path
//! is booked to a *loose* node, which stands for a caller and a callee and so keeps totals and
//! edges exact. Its own time also goes to a *marker* under the last real path, so that the tree
//! still adds up.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::mirror::Enclosures;
use super::open_strand::{OpenStrands, StrandId};
use super::stack::{Call, Callee, flag};
use super::table_bytes;
use crate::clock::Stamp;
use crate::profile::{Figures as Measures, FunctionId, Measure, NONE};

pub type NodeId = u32;

/// The function id that every session gives to the marker.
pub const OVERFLOW: FunctionId = 0;

/// In [`Node::parent`]: a loose node.
const LOOSE: NodeId = NONE - 1;

/// How many more path nodes the recorders of a session may create between them.
pub struct PathBudget(AtomicIsize);

impl PathBudget {
    pub fn new(paths: usize) -> Arc<Self> {
        Arc::new(Self(AtomicIsize::new(paths as isize)))
    }

    pub fn adjust(&self, change: isize) {
        self.0.fetch_add(change, Relaxed);
    }

    fn take_one(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| (left > 0).then(|| left - 1)).is_ok()
    }
}

/// Where a call is booked.
#[derive(Clone, Copy)]
pub struct Place {
    pub node: NodeId,
    /// [`NONE`] unless the node is loose.
    pub marker: NodeId,
}

#[repr(C)]
pub struct Node {
    pub parent: NodeId,
    pub site: FunctionId,
    pub strand: StrandId,
    /// The node entered next the last time that this one was entered, and left.
    guesses: [NodeId; 2],
    pub function: FunctionId,
    pub measures: Measures,
    /// The site of the calling node, or [`NONE`].
    pub caller: FunctionId,
    pub enclosures: Enclosures,
}

impl Node {
    pub fn is_loose(&self) -> bool {
        self.parent == LOOSE
    }

    fn uses_budget(&self) -> bool {
        !self.is_loose() && self.site != OVERFLOW
    }

    #[inline(always)]
    fn key(&self) -> PathKey {
        (self.parent, self.site, self.strand)
    }

    fn loose_key(&self) -> LooseKey {
        (self.caller, self.site, self.strand, self.enclosures)
    }
}

type PathKey = (NodeId, FunctionId, StrandId);
type LooseKey = (FunctionId, FunctionId, StrandId, Enclosures);

#[inline(always)]
fn hash((parent, site, strand): PathKey) -> u64 {
    FxBuildHasher.hash_one((u64::from(parent) << 32 | u64::from(site), strand))
}

#[repr(C)]
pub struct Tree {
    pub nodes: Vec<Node>,
    /// The node last entered or left, and which of its guesses applies. Programs repeat
    /// themselves, so that guess usually saves the lookup.
    latest: (NodeId, bool),
    guessed: NodeId,
    paths: HashTable<NodeId>,
    loose: FxHashMap<LooseKey, NodeId>,
    budget: Arc<PathBudget>,
    budget_used: isize,
}

impl Tree {
    pub fn new(budget: Arc<PathBudget>) -> Self {
        let (nodes, paths, loose) = Default::default();
        Self { nodes, latest: (NONE, false), guessed: NONE, paths, loose, budget, budget_used: 0 }
    }

    #[inline(always)]
    pub fn guess(&self, parent: NodeId, site: FunctionId, strand: StrandId) -> Option<NodeId> {
        (self.nodes.get(self.guessed as usize)?.key() == (parent, site, strand))
            .then_some(self.guessed)
    }

    #[inline(always)]
    pub fn find(&mut self, parent: NodeId, site: FunctionId, strand: StrandId) -> Option<NodeId> {
        let (latest, left) = self.latest;
        let found = self.look_up((parent, site, strand))?;
        if let Some(latest) = self.nodes.get_mut(latest as usize) {
            latest.guesses[usize::from(left)] = found;
        }
        Some(found)
    }

    #[inline(always)]
    fn look_up(&self, key: PathKey) -> Option<NodeId> {
        self.paths.find(hash(key), |&id| self.nodes[id as usize].key() == key).copied()
    }

    /// A place for a call that [`Self::find`] has none for.
    pub fn create(
        &mut self,
        from: Option<Place>,
        callee: Callee,
        strand: StrandId,
        enclosures: Enclosures,
        strands: &mut OpenStrands,
    ) -> Place {
        let Place { node: parent, marker } = from.unwrap_or(Place { node: NONE, marker: NONE });
        let caller = self.nodes.get(parent as usize).map_or(NONE, |node| node.site);
        let node = |parent, Callee { function, site }| {
            let (guesses, measures) = ([NONE; 2], Measures::default());
            Node { parent, site, strand, guesses, function, measures, caller, enclosures }
        };
        if marker == NONE && self.budget.take_one() {
            self.budget_used += 1;
            return Place { node: self.insert(node(parent, callee), strands), marker };
        }
        let last_path = self.nodes.get(marker as usize).map_or(parent, |marker| marker.parent);
        let marker = match self.look_up((last_path, OVERFLOW, strand)) {
            Some(marker) => marker,
            None => self.insert(node(last_path, OVERFLOW.into()), strands),
        };
        let node = match self.loose.get(&(caller, callee.site, strand, enclosures)) {
            Some(&loose) => loose,
            None => self.insert(node(LOOSE, callee), strands),
        };
        Place { node, marker }
    }

    fn insert(&mut self, node: Node, strands: &mut OpenStrands) -> NodeId {
        let id = self.nodes.len() as NodeId;
        strands[node.strand].nodes.push(id);
        if node.is_loose() {
            self.loose.insert(node.loose_key(), id);
        } else {
            let nodes = &self.nodes;
            self.paths.insert_unique(hash(node.key()), id, |&id| hash(nodes[id as usize].key()));
        }
        self.nodes.push(node);
        id
    }

    #[inline(always)]
    pub fn count_call(&mut self, place: Place) {
        self.nodes[place.node as usize].measures[Measure::Calls] += 1;
        self.pass(place.node, false);
        if place.marker != NONE {
            self.nodes[place.marker as usize].measures[Measure::Calls] += 1;
        }
    }

    #[inline(always)]
    pub fn count_resume(&mut self, place: Place) {
        self.nodes[place.node as usize].measures[Measure::Resumes] += 1;
        self.pass(place.node, false);
    }

    #[inline(always)]
    pub fn leave(&mut self, node: NodeId) {
        self.pass(node, true);
    }

    #[inline(always)]
    fn pass(&mut self, node: NodeId, left: bool) {
        self.guessed = self.nodes[node as usize].guesses[usize::from(left)];
        self.latest = (node, left);
    }

    /// Books the frame's time up to `now`, and gives that time.
    #[inline(always)]
    pub fn book(&mut self, frame: &Call, now: Stamp) -> Stamp {
        let elapsed = now - frame.since;
        let own = elapsed - frame.in_callees;
        let measures = &mut self.nodes[frame.place.node as usize].measures;
        measures[Measure::OnStack] += elapsed.wall;
        measures[Measure::CpuTotal] += elapsed.cpu;
        measures[Measure::WallOwn] += own.wall;
        measures[Measure::CpuOwn] += own.cpu;
        measures[Measure::MaxCall] = measures[Measure::MaxCall].max(frame.call_time(now.wall));
        if frame.flags & flag::AWAITS != 0 {
            measures[Measure::MaxStep] =
                measures[Measure::MaxStep].max(now.wall - frame.step_began);
        }
        if frame.place.marker != NONE {
            let marker = &mut self.nodes[frame.place.marker as usize].measures;
            marker[Measure::WallOwn] += own.wall;
            marker[Measure::CpuOwn] += own.cpu;
        }
        elapsed
    }

    /// Drops the nodes that hold nothing and that neither `keep` nor a kept node needs.
    /// Gives each old id's new one.
    pub fn compact(&mut self, mut keep: Vec<bool>, strands: &mut OpenStrands) -> Vec<NodeId> {
        for (id, node) in self.nodes.iter().enumerate().rev() {
            keep[id] |= !node.measures.is_zero();
            if keep[id] && node.parent < LOOSE {
                keep[node.parent as usize] = true;
            }
        }
        strands.iter_mut().for_each(|strand| strand.nodes = Vec::new());
        let mut old = std::mem::replace(self, Self::new(self.budget.clone()));
        let mut new_ids: Vec<NodeId> = Vec::with_capacity(keep.len());
        for (node, keep) in old.nodes.drain(..).zip(keep) {
            let parent = new_ids.get(node.parent as usize).copied().unwrap_or(node.parent);
            self.budget_used += isize::from(keep && node.uses_budget());
            let node = Node { parent, guesses: [NONE; 2], ..node };
            new_ids.push(if keep { self.insert(node, strands) } else { NONE });
        }
        old.budget_used -= self.budget_used;
        new_ids
    }

    pub fn heap_bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>()
            + table_bytes::<NodeId>(self.paths.capacity())
            + table_bytes::<(LooseKey, NodeId)>(self.loose.capacity())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.budget.adjust(self.budget_used);
    }
}
