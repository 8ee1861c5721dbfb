//! The labels that the program puts on its work: a tag, and any number of captures.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use yrs_model::Tag;

/// A number greater than any that this function has returned in this process.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// One `capture()` block, or one web request.
#[derive(Debug, Default)]
pub struct Capture {
    pub id: u64,
    /// The nesting depth, which is 1 for an outermost capture.
    pub depth: u8,
    outer: Option<Arc<Capture>>,
    is_closed: AtomicBool,
    /// `Some` for a web request, whose route is known only after some of its work is done.
    pending_tag: Option<OnceLock<Tag>>,
    /// When a request's response ended. Later work for the request keeps nobody waiting.
    answered_at: OnceLock<u64>,
    /// The address of a request's environ or scope, for a dump to read remotely. Zero for none.
    description: AtomicUsize,
    /// Requests that have the same number here are likely to have the same route. Zero if nothing is known.
    path_shape: AtomicU64,
    /// The ids of the recorders that have worked for this capture, so that closing it visits no others.
    recorders: Mutex<FxHashSet<u64>>,
}

impl Capture {
    /// `None` if captures are nested too deeply.
    pub fn inside(labels: &Labels, has_pending_tag: bool) -> Option<Arc<Self>> {
        let outer = labels.open_capture().cloned();
        let depth = outer.as_ref().map_or(1, |outer| outer.depth + 1);
        if depth == u8::MAX {
            return None;
        }
        let pending_tag = has_pending_tag.then(OnceLock::new);
        Some(Arc::new(Self { id: next_serial(), depth, outer, pending_tag, ..Self::default() }))
    }

    /// Tags the work that has no tag of its own, past and future. Only the first call counts.
    pub fn set_pending_tag(&self, tag: Tag) {
        if let Some(pending) = &self.pending_tag {
            _ = pending.set(tag);
        }
    }

    pub fn set_description(&self, address: usize) {
        self.description.store(address, Relaxed);
    }

    pub fn description(&self) -> Option<usize> {
        Some(self.description.load(Relaxed)).filter(|&address| address != 0)
    }

    pub fn set_path_shape(&self, shape: u64) {
        self.path_shape.store(shape, Relaxed);
    }

    pub fn path_shape(&self) -> u64 {
        self.path_shape.load(Relaxed)
    }

    pub fn set_answered(&self, wall: u64) {
        _ = self.answered_at.set(wall);
    }

    pub fn answered_at(&self) -> Option<u64> {
        self.answered_at.get().copied()
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(crate) fn note_recorder(&self, id: u64) {
        self.recorders.lock().insert(id);
    }

    pub fn recorders(&self) -> Vec<u64> {
        self.recorders.lock().iter().copied().collect()
    }
}

/// The tag and the captures in force.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    pub tag: Option<Tag>,
    pub capture: Option<Arc<Capture>>,
}

impl Labels {
    /// Innermost first.
    pub fn captures(&self) -> impl Iterator<Item = &Arc<Capture>> {
        std::iter::successors(self.capture.as_ref(), |capture| capture.outer.as_ref())
    }

    /// The innermost open capture. A task can outlive the capture that it was started in.
    pub fn open_capture(&self) -> Option<&Arc<Capture>> {
        self.captures().find(|capture| capture.is_open())
    }

    pub fn has_closed_capture(&self) -> bool {
        self.capture.as_ref().is_some_and(|capture| !capture.is_open())
    }

    /// These labels without the innermost captures that have closed. A closed request leaves its tag.
    pub fn still_open(&self) -> Self {
        let closed_tagger = self.tagger().filter(|tagger| !tagger.is_open());
        let tag = self.tag.as_ref().or_else(|| closed_tagger?.pending_tag.as_ref()?.get());
        Self { tag: tag.cloned(), capture: self.open_capture().cloned() }
    }

    /// The innermost request, unless an explicit tag overrides its route.
    pub(crate) fn tagger(&self) -> Option<&Arc<Capture>> {
        self.captures().filter(|_| self.tag.is_none()).find(|it| it.pending_tag.is_some())
    }

    /// Whether there is a request, and no tag or other capture.
    pub(crate) fn is_only_a_request(&self) -> bool {
        self.tagger().is_some() && self.capture.as_ref().is_some_and(|it| it.outer.is_none())
    }

    pub fn is_any(&self) -> bool {
        self.tag.is_some() || self.capture.is_some()
    }

    /// Whether there is a tag, or a request whose route will be the tag.
    pub fn is_tagged(&self) -> bool {
        self.tag.is_some() || self.tagger().is_some()
    }

    pub fn effective_tag(&self) -> Option<&Tag> {
        self.tag.as_ref().or_else(|| self.tagger()?.pending_tag.as_ref()?.get())
    }

    /// The id of the open request whose route will be the tag, if that is not known yet.
    pub fn awaited_request(&self) -> Option<u64> {
        self.tagger().filter(|it| it.is_open() && self.effective_tag().is_none()).map(|it| it.id)
    }

    /// The id of the innermost request, if that is open and has no route, whatever tag is in force.
    pub fn request_without_route(&self) -> Option<u64> {
        let (request, tag) = self.captures().find_map(|it| Some((it, it.pending_tag.as_ref()?)))?;
        (request.is_open() && tag.get().is_none()).then_some(request.id)
    }

    pub fn has_same_tag(&self, other: &Self) -> bool {
        let tagger = |labels: &Self| labels.tagger().map(|capture| capture.id);
        self.tag == other.tag && tagger(self) == tagger(other)
    }

    pub fn shared_captures(&self, other: &Self) -> u8 {
        let mut shared = self.captures().filter(|ours| other.captures().any(|c| c.id == ours.id));
        shared.next().map_or(0, |capture| capture.depth)
    }

    #[inline]
    pub(crate) fn key(&self) -> impl Hash + Eq {
        (&self.tag, self.capture.as_ref().map(|capture| capture.id))
    }
}
