//! The partitions that a recorder is adding to.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;
use yrs_model::operations::{OperationKey, OperationSums};
use yrs_model::{
    ContextId, FunctionId, Histogram, Measure, Slowest, StallKey, Stalls, Tag, Values,
};
use yrs_system::clock::Stamp;

use super::absorbed::Absorbed;
use super::blames::Blames;
use super::critical_path::CriticalPathSums;
use crate::{
    Labels, NodeId, PartitionId, Reader, SubscriptionId, Subscriptions, next_serial, table_bytes,
};

/// A function and a line number.
pub type LineKey = (FunctionId, u32);

#[derive(Default)]
pub struct LineSlot {
    pub values: Values,
    /// The slot that came next last time, which usually saves the lookup.
    pub guess: u32,
}

#[inline(always)]
pub fn add_time(values: &mut Values, elapsed: Stamp) {
    values[Measure::OnStack] += elapsed.wall;
    values[Measure::CpuTotal] += elapsed.cpu;
    values[Measure::OverheadTotal] += elapsed.overhead;
}

/// Whose work a partition is, and who it is recorded for.
#[derive(Clone)]
pub struct Owner {
    pub context: ContextId,
    pub labels: Labels,
    pub subscriptions: Subscriptions,
}

impl Owner {
    #[inline]
    pub fn is(&self, context: ContextId, labels: &Labels) -> bool {
        self.context == context && self.labels.key() == labels.key()
    }

    /// Whether neither a subscription nor a capture wants the partition's work.
    pub(super) fn is_unwanted(&self) -> bool {
        self.subscriptions.is_empty() && self.labels.open_capture().is_none()
    }

    /// `None` if the partition is not recorded under this subscription.
    pub(crate) fn reader(&self, subscription: SubscriptionId) -> Option<Reader> {
        self.subscriptions.position(subscription).map(Reader::Subscription)
    }

    fn groups(&self) -> impl Iterator<Item = PartitionGroup> {
        let tag = self.labels.tag.clone().map(PartitionGroup::Tag);
        let tag = tag.or_else(|| self.labels.tagger().map(|_| PartitionGroup::Requests));
        let captures = self.labels.captures().map(|capture| PartitionGroup::Capture(capture.id));
        [PartitionGroup::Context(self.context)].into_iter().chain(tag).chain(captures)
    }
}

fn hash(context: ContextId, labels: &Labels, subscriptions: &Subscriptions) -> u64 {
    FxBuildHasher.hash_one((context as u64, labels.key(), subscriptions.iter().last()))
}

#[derive(Default)]
pub struct RareSums {
    pub block_durations: Histogram,
    pub slowest: Slowest,
    pub critical_path: CriticalPathSums,
    pub stalls: FxHashMap<StallKey, Stalls>,
    /// A key has a caller only if that is not on its logical path.
    pub operations: FxHashMap<OperationKey, OperationSums>,
}

impl RareSums {
    fn is_empty(&self) -> bool {
        self.block_durations.is_empty()
            && self.slowest.iter().next().is_none()
            && self.critical_path.is_empty()
            && self.stalls.is_empty()
            && self.operations.is_empty()
    }

    /// Keeps the memory that every request needs.
    pub(super) fn clear(&mut self) {
        self.block_durations.clear();
        self.critical_path.clear();
        self.operations.clear();
        (self.slowest, self.stalls) = Default::default();
    }

    pub fn add(&mut self, other: &Self) {
        self.block_durations.add(&other.block_durations);
        self.slowest.add(other.slowest.iter().cloned());
        self.critical_path.add_all(&other.critical_path);
        for (&key, stalls) in &other.stalls {
            self.stalls.entry(key).or_default().add(stalls);
        }
        for (key, sums) in &other.operations {
            self.operations.entry(key.clone()).or_default().add(sums);
        }
    }
}

pub struct OpenPartition {
    pub owner: Owner,
    /// The totals of the context itself, apart from any call.
    pub values: Values,
    /// Changes whenever the partition is emptied, so that two readings share an origin only if they overlap.
    pub(super) origin: u64,
    /// How many of the partition's coroutines and regions are suspended.
    pub suspended: u32,
    /// How many parked stacks were last running in this partition.
    pub parked: u32,
    /// The partition is a request's, and no parked stack or task refers to it without being in those two counts.
    pub is_recyclable: bool,
    pub(super) nodes: Vec<NodeId>,
    pub(super) absorbed: Option<Box<Absorbed>>,
    pub lines: IndexMap<LineKey, LineSlot, FxBuildHasher>,
    pub blames: Option<Box<Blames>>,
    pub(super) notes: Option<Box<RareSums>>,
}

impl OpenPartition {
    pub fn notes(&mut self) -> &mut RareSums {
        self.notes.get_or_insert_default()
    }

    fn hash(&self) -> u64 {
        hash(self.owner.context, &self.owner.labels, &self.owner.subscriptions)
    }

    /// Whether the partition has any work besides what is in its nodes.
    pub(super) fn has_own_work(&self) -> bool {
        self.absorbed.is_some()
            || self.notes.as_ref().is_some_and(|it| !it.is_empty())
            || !self.values.is_zero()
            || self.lines.values().any(|line| !line.values.is_zero())
    }
}

/// Partitions that can be found together without looking at any others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PartitionGroup {
    Context(ContextId),
    Tag(Tag),
    Capture(u64),
    /// The partitions whose tag is a request's route, which is not known when they are made.
    Requests,
}

pub struct Partitions {
    /// The id that captures know the recorder by.
    recorder: u64,
    all: Slab<OpenPartition>,
    by_key: HashTable<PartitionId>,
    by_group: FxHashMap<PartitionGroup, Vec<PartitionId>>,
}

impl Partitions {
    pub fn new(recorder: u64) -> Self {
        let (all, by_key, by_group) = Default::default();
        Self { recorder, all, by_key, by_group }
    }

    #[inline]
    pub(super) fn find(
        &self,
        context: ContextId,
        labels: &Labels,
        subscriptions: &Subscriptions,
    ) -> Option<PartitionId> {
        let is_it = |&id: &PartitionId| {
            self[id].owner.is(context, labels) && self[id].owner.subscriptions == *subscriptions
        };
        self.by_key.find(hash(context, labels, subscriptions), is_it).copied()
    }

    pub fn intern(
        &mut self,
        context: ContextId,
        labels: &Labels,
        subscriptions: &Subscriptions,
    ) -> PartitionId {
        if let Some(id) = self.find(context, labels, subscriptions) {
            return id;
        }
        for capture in labels.captures() {
            capture.note_recorder(self.recorder);
        }
        let id = self.all.insert(OpenPartition {
            owner: Owner { context, labels: labels.clone(), subscriptions: subscriptions.clone() },
            values: Values::default(),
            origin: next_serial(),
            suspended: 0,
            parked: 0,
            is_recyclable: false,
            nodes: Vec::new(),
            absorbed: None,
            lines: IndexMap::default(),
            blames: None,
            notes: None,
        }) as PartitionId;
        self.index(id);
        id
    }

    /// The partition whose owner is that of `id` after `change`.
    pub fn variant(&mut self, id: PartitionId, change: impl FnOnce(&mut Owner)) -> PartitionId {
        let mut owner = self[id].owner.clone();
        change(&mut owner);
        self.intern(owner.context, &owner.labels, &owner.subscriptions)
    }

    /// `a` and `b` must differ.
    pub fn pair(&mut self, a: PartitionId, b: PartitionId) -> Option<[&mut OpenPartition; 2]> {
        self.all.get2_mut(a as usize, b as usize).map(Into::into)
    }

    /// Keeps the only partition of a request from being found by its labels or its capture.
    pub(super) fn unlist(&mut self, id: PartitionId) {
        if let Ok(entry) = self.by_key.find_entry(self[id].hash(), |&it| it == id) {
            entry.remove();
        }
        for capture in self.all[id as usize].owner.labels.captures() {
            self.by_group.remove(&PartitionGroup::Capture(capture.id));
        }
    }

    /// Gives an unlisted partition to another request.
    pub(super) fn relabel(&mut self, id: PartitionId, labels: &Labels) {
        self[id].owner.labels = labels.clone();
        self.index_by_key(id);
        for capture in labels.captures() {
            capture.note_recorder(self.recorder);
            self.by_group.entry(PartitionGroup::Capture(capture.id)).or_default().push(id);
        }
    }

    fn index_by_key(&mut self, id: PartitionId) {
        let hash = |&id: &PartitionId| self.all[id as usize].hash();
        self.by_key.insert_unique(hash(&id), id, hash);
    }

    fn index(&mut self, id: PartitionId) {
        self.index_by_key(id);
        for group in self.all[id as usize].owner.groups() {
            self.by_group.entry(group).or_default().push(id);
        }
    }

    pub(super) fn in_group(&self, group: &PartitionGroup) -> &[PartitionId] {
        self.by_group.get(group).map_or(&[], Vec::as_slice)
    }

    /// Whether the partition is the only one with its tag, and no call has been booked to it.
    pub fn is_tag_unused(&self, id: PartitionId) -> bool {
        let is_alone = |tag: &Tag| self.in_group(&PartitionGroup::Tag(tag.clone())) == [id];
        self[id].nodes.is_empty() && self[id].owner.labels.tag.as_ref().is_some_and(is_alone)
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.all.iter().map(|(id, _)| id as PartitionId)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut OpenPartition> {
        self.all.iter_mut().map(|(_, partition)| partition)
    }

    /// Drops the partitions that hold nothing, except those in use. The others keep their ids.
    pub(super) fn compact(&mut self, in_use: impl Fn(PartitionId) -> bool) {
        self.all.retain(|id, partition| {
            in_use(id as PartitionId) || !partition.nodes.is_empty() || partition.has_own_work()
        });
        self.all.shrink_to_fit();
        (self.by_key, self.by_group) = Default::default();
        for id in self.ids().collect::<Vec<_>>() {
            self.index(id);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        // Estimated from lengths, in constant time: callers ask after every request.
        const SMALLEST_LIST: usize = 32;
        self.all.capacity() * size_of::<OpenPartition>()
            + (self.all.len() + self.by_group.len()) * SMALLEST_LIST
            + table_bytes::<PartitionId>(self.by_key.capacity())
            + table_bytes::<(PartitionGroup, Vec<PartitionId>)>(self.by_group.capacity())
    }
}

impl Index<PartitionId> for Partitions {
    type Output = OpenPartition;
    #[inline]
    fn index(&self, id: PartitionId) -> &OpenPartition {
        &self.all[id as usize]
    }
}

impl IndexMut<PartitionId> for Partitions {
    #[inline]
    fn index_mut(&mut self, id: PartitionId) -> &mut OpenPartition {
        &mut self.all[id as usize]
    }
}
