//! What the program marks its work with: a tag, and any number of captures.

use std::hash::Hash;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::profile::Tag;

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
    pub(super) fn key(&self) -> impl Hash + Eq {
        (&self.tag, self.capture.as_ref().map(|capture| capture.id))
    }
}
