//! Opening and closing captures. Neither visits a thread that has done no work for the capture.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use pyo3::prelude::*;
use yrs_model::Tag;
use yrs_recorder::ledger::CaptureWork;
use yrs_recorder::{Capture, Labels, PathShape};

use super::budget::{self, Admission};
use super::labels::{Change, enter, leave};
use super::{blocks, health, reading, subscriptions};
use crate::hook::attribution::{follow_labels, labels, routing};
use crate::hook::cpython::{Fallible, State, door, usage};
use crate::hook::state::{engine, may_be_running, may_have_budget};

#[derive(Clone, PartialEq, Eq)]
pub enum Purpose {
    /// A `capture()` block, which keeps recording on.
    Block,
    /// A web request, which gets its tag later. It is recorded only while someone else records.
    Request { wants_profile: bool, keep_slowest: u32, shape: PathShape },
    /// A request that something further out counts, whose profile a middleware wants. It keeps nothing on.
    InnerRequest,
    /// A tag's block, in case it is among the slowest or a budget cuts it.
    Tag(Tag),
}

pub struct Opened {
    pub capture: Arc<Capture>,
    pub purpose: Purpose,
    /// The capture's profile is kept if it is among so many slowest.
    among: u32,
    /// Whether its work is collected apart, for a profile of its own.
    has_share: bool,
    span: Mutex<Span>,
    admission: Mutex<Option<Admission>>,
}

/// From a capture's first entry to its last exit. A streamed response is entered for each chunk.
#[derive(Clone, Copy, Default)]
struct Span {
    began: Option<u64>,
    left: Option<u64>,
}

fn slowest_to_keep() -> u32 {
    engine().settings().options().map_or(0, |options| options.keep_slowest)
}

impl Opened {
    /// Opens a capture. Work belongs to it only once it has been entered.
    pub fn new(py: Python<'_>, purpose: Purpose) -> Fallible<Self> {
        let too_deep = || usage("captures cannot be nested more than 254 deep");
        Self::unless_too_deep(py, purpose)?.ok_or_else(too_deep)
    }

    /// `None` unless the slowest blocks are being kept, or there is a budget.
    pub fn for_tag(py: Python<'_>, tag: &Tag) -> Fallible<Option<Self>> {
        if !may_have_budget() && (!may_be_running() || slowest_to_keep() == 0) {
            return Ok(None);
        }
        Self::unless_too_deep(py, Purpose::Tag(tag.clone()))
    }

    fn unless_too_deep(py: Python<'_>, purpose: Purpose) -> Fallible<Option<Self>> {
        let outer = labels::with_current(py, Labels::clone);
        let is_request = matches!(purpose, Purpose::Request { .. });
        let Some(capture) = Capture::inside(&outer, is_request) else { return Ok(None) };
        let admit = |shape| {
            capture.set_path_shape(shape);
            // A request has been chosen already. A block inside a recorded one is too, since the hooks are on for that.
            budget::admit(py, &capture, is_request || outer.is_within_recorded_block())
        };
        let (admission, wants_profile, least_kept) = match &purpose {
            Purpose::Block => {
                subscriptions::hold_for_block(py, capture.id).map(|()| (None, true, None))?
            }
            &Purpose::Request { wants_profile, keep_slowest, shape } => {
                (admit(shape), wants_profile, Some(keep_slowest))
            }
            Purpose::InnerRequest => (None, true, None),
            Purpose::Tag(tag) => (admit(PathShape::of_name(tag)), false, Some(0)),
        };
        let among =
            least_kept.filter(|_| !capture.is_cut()).map_or(0, |it| it.max(slowest_to_keep()));
        let has_share = among > 0 || wants_profile && !capture.is_cut();
        let (span, admission) = (Mutex::default(), Mutex::new(admission));
        let opened = Self { capture, purpose, among, has_share, span, admission };
        if has_share {
            // Locked, so that the store is not discarded just as this capture is added.
            let _control = engine().control(py);
            engine().shares.open(opened.capture.id);
        }
        Ok(Some(opened))
    }

    pub fn wants_profile(&self) -> bool {
        let is_cut = || Labels { tag: None, capture: Some(self.capture.clone()) }.is_cut();
        !matches!(self.purpose, Purpose::Tag(_) | Purpose::Request { wants_profile: false, .. })
            && !is_cut()
    }

    /// With `is_abandoned`, the capture is left by itself once that flag is set.
    pub fn enter(&self, py: Python<'_>, is_abandoned: Option<Arc<AtomicBool>>) -> Fallible<()> {
        let (capture, is_request) =
            (self.capture.clone(), matches!(self.purpose, Purpose::Request { .. }));
        let change = Change::Capture { capture, is_request, is_abandoned };
        enter(py, self.block(), change).map(|time| self.note_entry(time))
    }

    /// Says whether the current context was inside the capture.
    pub fn leave(&self, py: Python<'_>) -> Fallible<bool> {
        Ok(leave(py, self.block())?.map(|(_, time)| self.note_exit(time)).is_some())
    }

    /// The number that tells this block from others.
    fn block(&self) -> usize {
        Arc::as_ptr(&self.capture).addr()
    }

    pub fn note_entry(&self, time: Option<u64>) {
        let mut span = self.span.lock();
        *span = Span { began: span.began.or(time), left: None };
    }

    pub fn note_exit(&self, time: Option<u64>) {
        self.span.lock().left = time;
    }

    pub fn set_route(&self, py: Python<'_>, tag: Tag) {
        self.capture.set_pending_tag(tag);
        routing::forget(py, self.capture.id);
    }

    /// A request's elapsed time ends here, though its work may go on.
    pub fn answer(&self, py: Python<'_>) {
        blocks::at_one_time(State::of(py), |recording, now| {
            recording.recorder().tasks().book_so_far(now);
            self.capture.set_answered(now);
        });
    }

    /// The share is empty unless a profile was wanted.
    pub fn close(&self, py: Python<'_>) -> Fallible<CaptureWork> {
        let (state, Span { began, left }) = (State::of(py), *self.span.lock());
        let now = || blocks::at_one_time(state, |_, _| {});
        let ended = self.capture.answered_at().or(left).or_else(now);
        let Some(elapsed) = blocks::between(began, ended) else {
            return self.end(state, self.wants_profile());
        };
        let tag = if let Purpose::Tag(tag) = &self.purpose { Some(tag.clone()) } else { None };
        let inside = Labels { tag, capture: Some(self.capture.clone()) };
        if let Purpose::Request { .. } = self.purpose {
            blocks::count(state, &inside, elapsed);
        }
        let admit =
            |tag| Some(engine().store()?.ledger().contenders.admit(tag, elapsed, self.among));
        let is_slow =
            inside.effective_tag().filter(|_| self.among > 0 && !inside.is_cut()).and_then(admit)
                == Some(true);
        // The hooks must stay on until the block's profile has been kept.
        let admission = self.admission.lock().take();
        if let Some((admission, tag)) = admission.as_ref().zip(inside.effective_tag()) {
            admission.mark_if_slow(tag, elapsed);
        }
        let mut share = self.end(state, self.wants_profile() || is_slow);
        if is_slow {
            share = share.and_then(|it| self.keep(state, it, &inside, elapsed));
        }
        if let Some(admission) = admission {
            admission.end(py, inside.effective_tag().map(|tag| (tag, elapsed)));
        }
        share
    }

    fn keep(
        &self,
        state: State<'_>,
        share: CaptureWork,
        inside: &Labels,
        elapsed: u64,
    ) -> Fallible<CaptureWork> {
        let profile = share.into_profile(engine().clock())?;
        blocks::keep(state, &inside.still_open(), profile.clone(), elapsed, self.among)?;
        Ok(CaptureWork::of(profile)?)
    }

    fn end(&self, state: State<'_>, wants_share: bool) -> Fallible<CaptureWork> {
        let (py, capture) = (state.py, &self.capture);
        // A store that is being discarded has yet to give the capture its share.
        let _control = wants_share.then(|| engine().control(py));
        if let Some(store) = engine().store().filter(|_| wants_share) {
            health::check(state, &store, false);
            reading::name_contexts(py, &store, store.threads_of(capture), false);
        }
        let closed =
            engine().store().map_or(Ok(()), |it| it.close_capture(py, capture, wants_share));
        capture.close();
        if let Purpose::Request { .. } = self.purpose {
            routing::forget(py, capture.id);
        }
        let share = self.has_share.then(|| engine().shares.close(capture.id));
        follow_labels(state);
        let abandoned = self.admission.lock().take();
        abandoned.into_iter().for_each(|it| it.end(py, None));
        if self.purpose == Purpose::Block {
            subscriptions::let_go_for_block(py, capture.id)?;
        }
        Ok(closed.map(|()| share.unwrap_or_default())?)
    }
}

/// A signal handler's exception can come between opening and the `try` that would close it.
impl Drop for Opened {
    fn drop(&mut self) {
        if self.capture.is_open() {
            door::when_freed(|py| Ok(self.end(State::of(py), false).map(drop)?));
        }
    }
}
