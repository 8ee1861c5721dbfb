//! The tag and capture in force, kept in a context variable so that they follow tasks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pyo3::prelude::*;
use yrs_model::Tag;
use yrs_recorder::{Capture, Labels};

use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::{State, context_variable};

/// What entering a block does to the labels.
#[derive(Clone)]
pub enum Change {
    Tag {
        tag: Tag,
        /// Only in a generator: a flag that is set if the generator is closed in another context.
        is_abandoned: Option<Arc<AtomicBool>>,
        /// Collects the block's profile, in case the block turns out to be among the slowest.
        capture: Option<Arc<Capture>>,
    },
    /// A request also starts without the tag.
    Capture {
        capture: Arc<Capture>,
        is_request: bool,
        /// Only for a request: a flag that is set if it is dropped without having been left.
        is_abandoned: Option<Arc<AtomicBool>>,
    },
}

impl Change {
    pub fn is_block(&self) -> bool {
        !matches!(self, Self::Capture { is_request: false, .. })
    }

    pub fn applied_to(&self, labels: &Labels) -> Labels {
        match self.clone() {
            Self::Tag { tag, capture, .. } => {
                Labels { tag: Some(tag), capture: capture.or_else(|| labels.capture.clone()) }
            }
            Self::Capture { capture, is_request, .. } => {
                Labels { tag: labels.tag.clone().filter(|_| !is_request), capture: Some(capture) }
            }
        }
    }
}

/// A block that has been entered and not left. Generators leave theirs out of order, which is why
/// the variable's own tokens will not do.
pub struct Entered {
    /// Any number that tells the block from others.
    pub block: usize,
    /// The `contextvars` context that entered the block. A copy of that context cannot leave it.
    pub context: usize,
    pub change: Change,
    /// By the wall clock, if recording was on.
    pub began: Option<u64>,
    pub before: Stored,
}

impl Entered {
    pub fn labels_inside(&self) -> Labels {
        self.change.applied_to(&self.before.labels)
    }
}

impl Drop for Entered {
    /// Unlinks the chain in a loop, since recursion could overflow the stack.
    fn drop(&mut self) {
        let mut outer = self.before.entered.take();
        while let Some(mut entered) = outer.and_then(Arc::into_inner) {
            outer = entered.before.entered.take();
        }
    }
}

#[pyclass(frozen, module = "yappi_rs._core", name = "_Labels")]
#[derive(Clone, Default)]
pub struct Stored {
    pub labels: Labels,
    /// The innermost open block.
    pub entered: Option<Arc<Entered>>,
    job: Option<Arc<Job>>,
}

/// What a pool's worker remembers while it is under a job's labels.
struct Job {
    before: Stored,
    /// The worker's `contextvars` context.
    context: usize,
    /// The count of stops as the job began. If recording has stopped since, the job's end may have been missed.
    stops: u64,
}

static STOPS: AtomicU64 = AtomicU64::new(0);

pub fn note_stop() {
    STOPS.fetch_add(1, Relaxed);
}

impl Stored {
    /// Skips abandoned blocks and a stale job. A task that was started inside such a block still keeps its tag.
    #[inline]
    fn without_abandoned(&self, py: Python<'_>) -> &Self {
        let is_abandoned = |entered: &&Entered| {
            let (Change::Tag { is_abandoned, .. } | Change::Capture { is_abandoned, .. }) =
                &entered.change;
            is_abandoned.as_ref().is_some_and(|flag| flag.load(Relaxed))
                && entered.context == State::of(py).context()
        };
        let mut stored = self;
        while let Some(entered) = stored.entered.as_deref().filter(is_abandoned) {
            stored = &entered.before;
        }
        let is_stale =
            |job: &&Job| job.stops != STOPS.load(Relaxed) && job.context == State::of(py).context();
        stored.job.as_deref().filter(is_stale).map_or(stored, |job| &job.before)
    }

    pub fn enter(
        mut self,
        block: usize,
        context: usize,
        change: Change,
        began: Option<u64>,
    ) -> Self {
        // A task that starts another, for ever, must not keep all of their blocks.
        self.entered.take_if(|entered| entered.context != context);
        let labels = change.applied_to(&self.labels);
        let job = self.job.clone();
        let entered = Entered { block, context, change, began, before: self };
        Self { labels, job, entered: Some(Arc::new(entered)) }
    }
}

static IN_USE: AtomicBool = AtomicBool::new(false);

pub fn initialize(py: Python<'_>) {
    py.get_type::<Stored>();
}

/// Whether any labels have been set in this process.
#[inline]
pub fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

pub(super) fn note_use() {
    IN_USE.store(true, Relaxed);
}

/// Runs no Python code, so a lock may be held.
#[inline]
pub fn with_stored<R>(py: Python<'_>, look: impl FnOnce(&Stored) -> R) -> R {
    let value = context_variable::LABELS.get(py);
    match value.as_ref().and_then(|value| value.cast_exact::<Stored>().ok()) {
        Some(stored) => look(stored.get().without_abandoned(py)),
        None => look(&Stored::default()),
    }
}

#[inline]
pub fn with_current<R>(py: Python<'_>, use_labels: impl FnOnce(&Labels) -> R) -> R {
    with_stored(py, |stored| use_labels(&stored.labels))
}

/// The caller must then tell the thread's recorder, with `follow_labels`.
pub fn set(py: Python<'_>, stored: Stored) -> PyResult<()> {
    note_use();
    context_variable::LABELS.set(Bound::new(py, stored)?.as_any())
}

/// Gives a pool's worker a job's labels, or with empty labels takes those off. `None` if nothing changes.
pub fn set_for_job(py: Python<'_>, job: Labels) -> Option<()> {
    if !are_in_use() {
        return None;
    }
    let stored = with_stored(py, Stored::clone);
    let idle = stored.job.as_ref().map(|job| job.before.clone());
    let changed = match job.is_any() {
        true => {
            // A thread gets its context when a variable is first set.
            if State::of(py).context() == 0 {
                or_none(py, set(py, Stored::default()))?;
            }
            let (before, context) = (idle.unwrap_or(stored), State::of(py).context());
            let began = Job { before, context, stops: STOPS.load(Relaxed) };
            Stored { labels: job, entered: None, job: Some(began.into()) }
        }
        false => idle?,
    };
    or_none(py, set(py, changed))
}

/// Clears the labels in the context that a pool's new thread is about to run in. Python may have copied that
/// context from whoever made the thread start, whose labels are not those of later jobs.
pub fn clear_in(context: &Bound<'_, PyAny>) -> Option<()> {
    if !are_in_use() {
        return None;
    }
    let py = context.py();
    or_none(py, context_variable::within(context, || set(py, Stored::default()))?)
}
