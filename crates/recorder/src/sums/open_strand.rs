//! The strands that a recorder is adding to.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;
use yrs_model::{ContextId, Figures, FunctionId, Measure, Tag};
use yrs_system::clock::Stamp;

use super::absorbed::Absorbed;
use super::blames::Blames;
use super::notes::Notes;
use crate::call::{NodeId, StrandId};
use crate::{Leases, Marks, next_serial, table_bytes};

#[derive(Default)]
pub struct LineSlot {
    pub figures: Figures,
    /// The slot that came next last time, which usually saves the lookup.
    pub guess: u32,
}

#[inline(always)]
pub fn add_time(figures: &mut Figures, elapsed: Stamp) {
    figures[Measure::OnStack] += elapsed.wall;
    figures[Measure::CpuTotal] += elapsed.cpu;
    figures[Measure::OverheadTotal] += elapsed.overhead;
}

/// Whose work a strand is, and who it is recorded for.
#[derive(Clone)]
pub struct Owner {
    pub context: ContextId,
    pub marks: Marks,
    pub leases: Leases,
}

impl Owner {
    #[inline]
    pub fn is(&self, context: ContextId, marks: &Marks) -> bool {
        self.context == context && self.marks.key() == marks.key()
    }

    /// Whether neither a lease nor a capture wants its work.
    pub fn is_nobody(&self) -> bool {
        self.leases.is_empty() && self.marks.open_capture().is_none()
    }

    fn parts(&self) -> impl Iterator<Item = Part> {
        let tag = self.marks.tag.clone().map(Part::Tag);
        let tag = tag.or_else(|| self.marks.tagger().map(|_| Part::Requests));
        let captures = self.marks.captures().map(|capture| Part::Capture(capture.id));
        [Part::Context(self.context)].into_iter().chain(tag).chain(captures)
    }
}

fn hash(context: ContextId, marks: &Marks, leases: &Leases) -> u64 {
    FxBuildHasher.hash_one((context as u64, marks.key(), leases.iter().last()))
}

pub struct OpenStrand {
    pub owner: Owner,
    /// The context's own.
    pub figures: Figures,
    /// Changes whenever the strand is emptied, so that two reads share it only if they overlap.
    pub origin: u64,
    /// How many of its coroutines are awaiting.
    pub awaiting: u32,
    /// How many parked stacks were last running in it.
    pub parked: u32,
    pub nodes: Vec<NodeId>,
    pub absorbed: Option<Box<Absorbed>>,
    pub lines: IndexMap<(FunctionId, u32), LineSlot, FxBuildHasher>,
    pub blames: Option<Box<Blames>>,
    pub notes: Option<Box<Notes>>,
}

impl OpenStrand {
    pub fn notes(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    fn hash(&self) -> u64 {
        hash(self.owner.context, &self.owner.marks, &self.owner.leases)
    }

    /// Whether it has any besides what is in its nodes.
    pub fn has_own_work(&self) -> bool {
        self.absorbed.is_some()
            || self.notes.is_some()
            || !self.figures.is_zero()
            || self.lines.values().any(|line| !line.figures.is_zero())
    }
}

/// Strands that can be found together without looking at any others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Context(ContextId),
    Tag(Tag),
    Capture(u64),
    /// Those whose tag is a request's route, which is not known when they are made.
    Requests,
}

pub struct OpenStrands {
    /// What captures know the recorder by.
    recorder: u64,
    all: Slab<OpenStrand>,
    by_key: HashTable<StrandId>,
    by_part: FxHashMap<Part, Vec<StrandId>>,
}

impl OpenStrands {
    pub fn new(recorder: u64) -> Self {
        let (all, by_key, by_part) = Default::default();
        Self { recorder, all, by_key, by_part }
    }

    pub fn intern(&mut self, context: ContextId, marks: &Marks, leases: &Leases) -> StrandId {
        let is_it =
            |&id: &StrandId| self[id].owner.is(context, marks) && self[id].owner.leases == *leases;
        if let Some(&id) = self.by_key.find(hash(context, marks, leases), is_it) {
            return id;
        }
        marks.captures().for_each(|capture| capture.note_recorder(self.recorder));
        let id = self.all.insert(OpenStrand {
            owner: Owner { context, marks: marks.clone(), leases: leases.clone() },
            figures: Figures::default(),
            origin: next_serial(),
            awaiting: 0,
            parked: 0,
            nodes: Vec::new(),
            absorbed: None,
            lines: IndexMap::default(),
            blames: None,
            notes: None,
        }) as StrandId;
        self.index(id);
        id
    }

    /// The strand that differs from this one by `change`.
    pub fn variant(&mut self, id: StrandId, change: impl FnOnce(&mut Owner)) -> StrandId {
        let mut owner = self[id].owner.clone();
        change(&mut owner);
        self.intern(owner.context, &owner.marks, &owner.leases)
    }

    /// Two different strands.
    pub fn pair(&mut self, a: StrandId, b: StrandId) -> Option<(&mut OpenStrand, &mut OpenStrand)> {
        self.all.get2_mut(a as usize, b as usize)
    }

    fn index(&mut self, id: StrandId) {
        let (all, strand) = (&self.all, &self.all[id as usize]);
        self.by_key.insert_unique(strand.hash(), id, |&id| all[id as usize].hash());
        for part in strand.owner.parts() {
            self.by_part.entry(part).or_default().push(id);
        }
    }

    pub fn in_part(&self, part: &Part) -> &[StrandId] {
        self.by_part.get(part).map_or(&[], Vec::as_slice)
    }

    /// Whether it is the only strand with its tag, and no call has been booked to it.
    pub fn is_tag_unused(&self, id: StrandId) -> bool {
        let is_alone = |tag: &Tag| self.in_part(&Part::Tag(tag.clone())) == [id];
        self[id].nodes.is_empty() && self[id].owner.marks.tag.as_ref().is_some_and(is_alone)
    }

    pub fn ids(&self) -> impl Iterator<Item = StrandId> {
        self.all.iter().map(|(id, _)| id as StrandId)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut OpenStrand> {
        self.all.iter_mut().map(|(_, strand)| strand)
    }

    /// Drops the strands that hold nothing, except those in use. The others keep their ids.
    pub fn compact(&mut self, in_use: impl Fn(StrandId) -> bool) {
        self.all.retain(|id, strand| {
            in_use(id as StrandId) || !strand.nodes.is_empty() || strand.has_own_work()
        });
        self.all.shrink_to_fit();
        (self.by_key, self.by_part) = Default::default();
        self.ids().collect::<Vec<_>>().into_iter().for_each(|id| self.index(id));
    }

    pub fn heap_bytes(&self) -> usize {
        // Estimated from lengths, in constant time: callers ask after every request.
        const SMALLEST_LIST: usize = 32;
        self.all.capacity() * size_of::<OpenStrand>()
            + (self.all.len() + self.by_part.len()) * SMALLEST_LIST
            + table_bytes::<StrandId>(self.by_key.capacity())
            + table_bytes::<(Part, Vec<StrandId>)>(self.by_part.capacity())
    }
}

impl Index<StrandId> for OpenStrands {
    type Output = OpenStrand;
    #[inline]
    fn index(&self, id: StrandId) -> &OpenStrand {
        &self.all[id as usize]
    }
}

impl IndexMut<StrandId> for OpenStrands {
    #[inline]
    fn index_mut(&mut self, id: StrandId) -> &mut OpenStrand {
        &mut self.all[id as usize]
    }
}
