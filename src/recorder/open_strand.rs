//! The strands that a recorder is adding to.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::call::{NodeId, StrandId};
use super::marks::{Capture, Marks, next_serial};
use super::table_bytes;
use crate::clock::Stamp;
use crate::profile::{ContextId, Figures, FunctionId, Measure, Tag};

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
}

pub struct OpenStrand {
    pub context: ContextId,
    pub marks: Marks,
    /// The context's own.
    pub figures: Figures,
    /// Changes whenever the strand is emptied, so that two reads share it only if they overlap.
    pub origin: u64,
    /// How many of its coroutines are awaiting.
    pub awaiting: u32,
    /// How many parked stacks were last running in it.
    pub parked: u32,
    pub nodes: Vec<NodeId>,
    pub lines: IndexMap<(FunctionId, u32), LineSlot, FxBuildHasher>,
}

impl OpenStrand {
    #[inline]
    pub fn is(&self, context: ContextId, marks: &Marks) -> bool {
        self.context == context && self.marks.key() == marks.key()
    }

    fn hash(&self) -> u64 {
        hash(self.context, &self.marks)
    }

    fn parts(&self) -> impl Iterator<Item = Part> {
        let tag = self.marks.tag.clone().map(Part::Tag);
        let captures = self.marks.captures().map(|capture| Part::Capture(capture.id));
        [Part::Context(self.context)].into_iter().chain(tag).chain(captures)
    }
}

fn hash(context: ContextId, marks: &Marks) -> u64 {
    FxBuildHasher.hash_one((context as u64, marks.key()))
}

/// OpenStrands that can be found together without looking at any others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Context(ContextId),
    Tag(Tag),
    Capture(u64),
}

#[derive(Default)]
pub struct OpenStrands {
    all: Slab<OpenStrand>,
    by_key: HashTable<StrandId>,
    by_part: FxHashMap<Part, Vec<StrandId>>,
}

impl OpenStrands {
    pub fn intern(&mut self, context: ContextId, marks: &Marks) -> StrandId {
        let found = self.by_key.find(hash(context, marks), |&id| self[id].is(context, marks));
        if let Some(&id) = found {
            return id;
        }
        let id = self.all.insert(OpenStrand {
            context,
            marks: marks.clone(),
            figures: Figures::default(),
            origin: next_serial(),
            awaiting: 0,
            parked: 0,
            nodes: Vec::new(),
            lines: IndexMap::default(),
        }) as StrandId;
        self.index(id);
        id
    }

    pub fn outside_captures(&mut self, id: StrandId) -> StrandId {
        let OpenStrand { context, marks, .. } = &self[id];
        let capture = marks.capture.as_ref().filter(|it| it.is_private()).map(|_| Capture::void());
        self.intern(*context, &Marks { tag: marks.tag.clone(), capture })
    }

    fn index(&mut self, id: StrandId) {
        let (all, strand) = (&self.all, &self.all[id as usize]);
        self.by_key.insert_unique(strand.hash(), id, |&id| all[id as usize].hash());
        for part in strand.parts() {
            self.by_part.entry(part).or_default().push(id);
        }
    }

    pub fn in_part(&self, part: &Part) -> &[StrandId] {
        self.by_part.get(part).map_or(&[], Vec::as_slice)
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
            in_use(id as StrandId)
                || !strand.nodes.is_empty()
                || !strand.figures.is_zero()
                || strand.lines.values().any(|line| !line.figures.is_zero())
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
