//! The labels that the program puts on its work: a tag, and any number of captures.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};
use yrs_model::Tag;

/// A number greater than any that this function has returned in this process.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Stands for the tag of work that a budget has cut. No program can give it, since a program's ints have 64 bits.
pub(crate) static CUT: Tag = Tag::Int(i128::MIN);

/// Two hashes of a request's path, for before its route is known. Requests with the same one are likely to have one route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathShape {
    /// Of every segment that does not look like an id.
    pub fine: u32,
    /// Of the first segment and the number of segments, for routes whose parameters are words.
    pub coarse: u32,
}

impl PathShape {
    /// For work that has a name from its start.
    pub fn of_name(name: &impl Hash) -> Self {
        let hash = FxBuildHasher.hash_one(name) as u32;
        Self { fine: hash, coarse: hash }
    }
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
    path_shape: OnceLock<PathShape>,
    /// Whether a budget has had a say in its being recorded.
    is_budgeted: AtomicBool,
    /// Whether a budget has left some of its work out, so that the rest must not count as its tag's.
    is_cut: AtomicBool,
    /// Whether a budget has found it to take far longer than is usual for its tag.
    is_slow: AtomicBool,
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

    pub fn set_path_shape(&self, shape: PathShape) {
        _ = self.path_shape.set(shape);
    }

    pub fn path_shape(&self) -> PathShape {
        self.path_shape.get().copied().unwrap_or_default()
    }

    pub(crate) fn put_under_budget(&self) {
        self.is_budgeted.store(true, Relaxed);
    }

    pub(crate) fn cut(&self) {
        self.is_cut.store(true, Relaxed);
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut.load(Relaxed)
    }

    pub(crate) fn mark_slow(&self) {
        self.is_slow.store(true, Relaxed);
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.is_slow.load(Relaxed)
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
        // The shared capture of timed requests, which has no id, would gather every thread that there has been.
        if self.id != 0 {
            self.recorders.lock().insert(id);
        }
    }

    pub fn has_recorders(&self) -> bool {
        !self.recorders.lock().is_empty()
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
    /// For what a burst sees of any request that is only timed. They share one capture, which is cut and never closes.
    pub fn of_timed_requests() -> Self {
        static SHARED: OnceLock<Arc<Capture>> = OnceLock::new();
        let (is_budgeted, is_cut) = (true.into(), true.into());
        let new = || Arc::new(Capture { depth: 1, is_budgeted, is_cut, ..Capture::default() });
        Self { tag: None, capture: Some(SHARED.get_or_init(new).clone()) }
    }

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
        match self.budgeted_block().filter(|it| !it.is_open()) {
            None => Self { tag: tag.cloned(), capture: self.open_capture().cloned() },
            Some(block) => Self {
                tag: if block.is_cut() { Some(&CUT) } else { tag }.cloned(),
                // A block that was recorded whole is so even inside one that was not.
                capture: self.captures().find(|it| it.is_open() && !it.is_cut()).cloned(),
            },
        }
    }

    /// The innermost request or tagged block that has begun under a budget.
    pub fn budgeted_block(&self) -> Option<&Arc<Capture>> {
        self.captures().find(|it| it.is_budgeted.load(Relaxed))
    }

    pub fn is_cut(&self) -> bool {
        self.budgeted_block().is_some_and(|it| it.is_cut())
    }

    pub fn is_within_recorded_block(&self) -> bool {
        self.budgeted_block().is_some_and(|it| it.is_open() && !it.is_cut())
    }

    /// As [`Self::effective_tag`], but [`CUT`] for work that must not count as that tag's.
    pub(crate) fn booked_tag(&self) -> Option<&Tag> {
        if self.is_cut() { Some(&CUT) } else { self.effective_tag() }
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
