//! Scopes: whose work a call is.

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

pub type ScopeId = u32;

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
    late_tag: Option<OnceLock<Tag>>,
}

impl Capture {
    /// `None` if captures are nested too deeply.
    pub fn inside(label: &Label, private: bool, is_tagged_late: bool) -> Option<Arc<Self>> {
        let outer = label.open_capture().cloned();
        let depth = outer.as_ref().map_or(1, |outer| outer.depth + 1);
        let (open, private) = (true.into(), private.into());
        let late_tag = is_tagged_late.then(OnceLock::new);
        (depth < u8::MAX)
            .then(|| Arc::new(Self { id: next_serial(), depth, outer, open, private, late_tag }))
    }

    /// Holds work that nobody asked for, which is dropped.
    pub fn void() -> Arc<Self> {
        Arc::new(Self {
            id: 0,
            depth: 0,
            outer: None,
            open: false.into(),
            private: true.into(),
            late_tag: None,
        })
    }

    /// Tags the work that has no tag of its own, past and future. Only the first call counts.
    pub fn set_late_tag(&self, tag: Tag) {
        self.late_tag.as_ref().map(|late| late.set(tag));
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
pub struct Label {
    pub tag: Option<Tag>,
    pub capture: Option<Arc<Capture>>,
}

impl Label {
    /// Innermost first.
    pub fn captures(&self) -> impl Iterator<Item = &Arc<Capture>> {
        std::iter::successors(self.capture.as_ref(), |capture| capture.outer.as_ref())
    }

    /// A task can outlive the capture that it was started in.
    pub fn open_capture(&self) -> Option<&Arc<Capture>> {
        self.captures().find(|capture| capture.is_open())
    }

    /// The capture that the tag comes from, if it comes from one.
    fn late_tagger(&self) -> Option<(u64, &OnceLock<Tag>)> {
        let mut captures = self.captures().filter(|_| self.tag.is_none());
        captures.find_map(|capture| Some((capture.id, capture.late_tag.as_ref()?)))
    }

    pub fn effective_tag(&self) -> Option<&Tag> {
        self.tag.as_ref().or_else(|| self.late_tagger()?.1.get())
    }

    pub fn awaits_tag(&self) -> bool {
        self.late_tagger().is_some_and(|(_, tag)| tag.get().is_none())
            && self.open_capture().is_some()
    }

    pub fn has_same_tag(&self, other: &Self) -> bool {
        let tagger = |label: &Self| label.late_tagger().map(|(id, _)| id);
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

pub struct Scope {
    pub context: ContextId,
    pub label: Label,
    pub time: Stamp,
    pub switches: u64,
    /// Changes whenever the scope is emptied, so that two reads share it only if they overlap.
    pub origin: u64,
    /// How many of its coroutines are awaiting.
    pub awaiting: u32,
    /// How many parked stacks were last running in it.
    pub parked: u32,
    pub nodes: Vec<NodeId>,
    pub lines: IndexMap<(FunctionId, u32), LineSlot, FxBuildHasher>,
}

impl Scope {
    #[inline]
    pub fn is(&self, context: ContextId, label: &Label) -> bool {
        self.context == context && self.label.key() == label.key()
    }

    fn hash(&self) -> u64 {
        hash(self.context, &self.label)
    }

    fn groups(&self) -> impl Iterator<Item = Group> {
        let tag = self.label.tag.clone().map(Group::Tag);
        let captures = self.label.captures().map(|capture| Group::Capture(capture.id));
        [Group::Context(self.context)].into_iter().chain(tag).chain(captures)
    }
}

fn hash(context: ContextId, label: &Label) -> u64 {
    FxBuildHasher.hash_one((context as u64, label.key()))
}

/// Scopes that can be found together without looking at any others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Context(ContextId),
    Tag(Tag),
    Capture(u64),
}

#[derive(Default)]
pub struct Scopes {
    all: Slab<Scope>,
    by_key: HashTable<ScopeId>,
    by_group: FxHashMap<Group, Vec<ScopeId>>,
}

impl Scopes {
    pub fn intern(&mut self, context: ContextId, label: &Label) -> ScopeId {
        let found = self.by_key.find(hash(context, label), |&id| self[id].is(context, label));
        if let Some(&id) = found {
            return id;
        }
        let id = self.all.insert(Scope {
            context,
            label: label.clone(),
            time: Stamp::default(),
            switches: 0,
            origin: next_serial(),
            awaiting: 0,
            parked: 0,
            nodes: Vec::new(),
            lines: IndexMap::default(),
        }) as ScopeId;
        self.index(id);
        id
    }

    pub fn outside_captures(&mut self, id: ScopeId) -> ScopeId {
        let Scope { context, label, .. } = &self[id];
        let capture = label.capture.as_ref().filter(|it| it.is_private()).map(|_| Capture::void());
        self.intern(*context, &Label { tag: label.tag.clone(), capture })
    }

    fn index(&mut self, id: ScopeId) {
        let (all, scope) = (&self.all, &self.all[id as usize]);
        self.by_key.insert_unique(scope.hash(), id, |&id| all[id as usize].hash());
        for group in scope.groups() {
            self.by_group.entry(group).or_default().push(id);
        }
    }

    pub fn in_group(&self, group: &Group) -> &[ScopeId] {
        self.by_group.get(group).map_or(&[], Vec::as_slice)
    }

    pub fn ids(&self) -> impl Iterator<Item = ScopeId> {
        self.all.iter().map(|(id, _)| id as ScopeId)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Scope> {
        self.all.iter_mut().map(|(_, scope)| scope)
    }

    /// Drops the scopes that hold nothing, except those in use. The others keep their ids.
    pub fn compact(&mut self, in_use: impl Fn(ScopeId) -> bool) {
        self.all.retain(|id, scope| {
            in_use(id as ScopeId)
                || !scope.nodes.is_empty()
                || (scope.time, scope.switches) != Default::default()
                || scope.lines.values().any(LineSlot::has_data)
        });
        self.all.shrink_to_fit();
        (self.by_key, self.by_group) = Default::default();
        self.ids().collect::<Vec<_>>().into_iter().for_each(|id| self.index(id));
    }

    pub fn heap_bytes(&self) -> usize {
        // Estimated from lengths, in constant time: callers ask after every request.
        const SMALLEST_LIST: usize = 32;
        self.all.capacity() * size_of::<Scope>()
            + (self.all.len() + self.by_group.len()) * SMALLEST_LIST
            + table_bytes::<ScopeId>(self.by_key.capacity())
            + table_bytes::<(Group, Vec<ScopeId>)>(self.by_group.capacity())
    }
}

impl Index<ScopeId> for Scopes {
    type Output = Scope;
    #[inline]
    fn index(&self, id: ScopeId) -> &Scope {
        &self.all[id as usize]
    }
}

impl IndexMut<ScopeId> for Scopes {
    #[inline]
    fn index_mut(&mut self, id: ScopeId) -> &mut Scope {
        &mut self.all[id as usize]
    }
}
