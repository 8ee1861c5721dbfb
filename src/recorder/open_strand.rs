//! OpenStrands: whose work a call is.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::lines::LineSlot;
use super::table_bytes;
use super::tree::NodeId;
use crate::clock::Stamp;
use crate::profile::{ContextId, FunctionId, Tag};

pub type StrandId = u32;

/// A number that this process has not used before.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// One `capture()` block.
#[derive(Debug)]
pub struct Capture {
    pub id: u64,
    /// One for a capture that is inside no other.
    pub depth: u8,
    outer: Option<Arc<Capture>>,
    open: AtomicBool,
    /// Its work is not the session's: recording is on only for the sake of captures.
    private: AtomicBool,
    /// For a web request, whose route is known only after some of its work is done.
    pending_tag: Option<OnceLock<Tag>>,
}

impl Capture {
    /// `None` if captures are nested too deeply.
    pub fn inside(marks: &Marks, private: bool, has_pending_tag: bool) -> Option<Arc<Self>> {
        let outer = marks.open_capture().cloned();
        let depth = outer.as_ref().map_or(1, |outer| outer.depth + 1);
        let (open, private) = (true.into(), private.into());
        let pending_tag = has_pending_tag.then(OnceLock::new);
        (depth < u8::MAX)
            .then(|| Arc::new(Self { id: next_serial(), depth, outer, open, private, pending_tag }))
    }

    /// Holds work that nobody asked for, which is dropped.
    pub fn void() -> Arc<Self> {
        Arc::new(Self {
            id: 0,
            depth: 0,
            outer: None,
            open: false.into(),
            private: true.into(),
            pending_tag: None,
        })
    }

    /// Tags the work that has no tag of its own, past and future. Only the first call counts.
    pub fn set_pending_tag(&self, tag: Tag) {
        self.pending_tag.as_ref().map(|pending| pending.set(tag));
    }

    pub fn is_private(&self) -> bool {
        self.private.load(Relaxed)
    }

    pub fn share_with_session(&self) {
        self.private.store(false, Relaxed);
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    pub fn close(&self) {
        self.open.store(false, Relaxed);
    }
}

/// The tag and the captures in force.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub tag: Option<Tag>,
    pub capture: Option<Arc<Capture>>,
}

impl Marks {
    /// Innermost first.
    pub fn captures(&self) -> impl Iterator<Item = &Arc<Capture>> {
        std::iter::successors(self.capture.as_ref(), |capture| capture.outer.as_ref())
    }

    /// A task can outlive the capture that it was started in.
    pub fn open_capture(&self) -> Option<&Arc<Capture>> {
        self.captures().find(|capture| capture.is_open())
    }

    /// The capture that the tag comes from, if it comes from one.
    fn pending_tagger(&self) -> Option<(u64, &OnceLock<Tag>)> {
        let mut captures = self.captures().filter(|_| self.tag.is_none());
        captures.find_map(|capture| Some((capture.id, capture.pending_tag.as_ref()?)))
    }

    pub fn effective_tag(&self) -> Option<&Tag> {
        self.tag.as_ref().or_else(|| self.pending_tagger()?.1.get())
    }

    pub fn awaits_tag(&self) -> bool {
        self.pending_tagger().is_some_and(|(_, tag)| tag.get().is_none())
            && self.open_capture().is_some()
    }

    pub fn has_same_tag(&self, other: &Self) -> bool {
        let tagger = |marks: &Self| marks.pending_tagger().map(|(id, _)| id);
        self.tag == other.tag && tagger(self) == tagger(other)
    }

    pub fn shared_captures(&self, other: &Self) -> u8 {
        let mut shared = self.captures().filter(|ours| other.captures().any(|c| c.id == ours.id));
        shared.next().map_or(0, |capture| capture.depth)
    }

    #[inline]
    fn key(&self) -> impl Hash + Eq {
        (&self.tag, self.capture.as_ref().map(|capture| capture.id))
    }
}

pub struct OpenStrand {
    pub context: ContextId,
    pub marks: Marks,
    pub time: Stamp,
    pub switches: u64,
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
            time: Stamp::default(),
            switches: 0,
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
                || (strand.time, strand.switches) != Default::default()
                || strand.lines.values().any(LineSlot::has_data)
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
