//! One thread's part in one store.

use std::sync::Arc;

use indexmap::IndexSet;
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{ContextId, Function, FunctionId, Text};
use yrs_recorder::{Activation, Callee, Clocked, Entry, Event, EventKind, Recorder, table_bytes};
use yrs_system::clock::{Stamp, SystemClocks};

use crate::hook::cpython::Position;
use crate::hook::tables::{
    Answers, BuiltinCache, CodeInfo, FrameOwner, Greenlets, Slots, Tables, Traits,
};

/// Past this many contexts from the id callback on one thread, the older half count as finished.
const MOST_CUSTOM_CONTEXTS: usize = 4096;

#[repr(C)] // Keeps what every event reads side by side.
pub struct Recording {
    /// A copy of `tables.codes.slots`, which saves each event one pointer dereference.
    codes: Slots,
    pub frame_owner: FrameOwner,
    pub clocked: Clocked,
    pub tables: Arc<Tables>,
    /// Where the thread was when its partition was last worked out.
    position: Position,
    answers: Answers,
    /// The contexts that the id callback has named on this thread, oldest first.
    custom_contexts: IndexSet<ContextId, FxBuildHasher>,
    pub greenlets: Greenlets,
    pub builtins: BuiltinCache,
    regions: FxHashMap<Box<[u8]>, FunctionId>,
    /// The wall time at the end of the last `visit`, and that of the last event before it.
    visited: (u64, Option<u64>),
}

impl Recording {
    pub fn new(tables: Arc<Tables>, recorder: Recorder, clocks: SystemClocks) -> Box<Self> {
        let codes = tables.codes.slots.clone();
        let is_hidden =
            move |code| codes.get(code).is_some_and(|it| it.traits().has(Traits::HIDDEN));
        Box::new(Self {
            codes: tables.codes.slots.clone(),
            frame_owner: FrameOwner::unique(),
            clocked: Clocked::new(clocks, recorder, Box::new(is_hidden)),
            tables,
            position: Position { context_version: u64::MAX, frame_storage: 0 },
            answers: Answers::default(),
            custom_contexts: IndexSet::default(),
            greenlets: Greenlets::default(),
            builtins: BuiltinCache::default(),
            regions: FxHashMap::default(),
            visited: (0, None),
        })
    }

    /// A call of an ordinary function.
    #[inline(always)]
    pub fn enter(&mut self, callee: Callee, at: Activation) {
        if callee.site == callee.function {
            return self.clocked.record(Event {
                kind: EventKind::Call,
                function: callee.function,
                at,
            });
        }
        let (recorder, now) = self.now();
        recorder.enter(callee, at, now);
    }

    /// Begins a step. Gives `false` for a resumed call that this thread has not seen, which must be adopted.
    #[inline(always)]
    pub fn step(&mut self, callee: Callee, at: Activation, awaits: bool, entry: Entry) -> bool {
        let Callee { function, site, .. } = callee;
        match entry {
            Entry::First if site == function => {
                self.clocked.record(Event { kind: EventKind::start(awaits), function, at })
            }
            Entry::Resumed if site == function && self.frame_owner.owns(at.frame) => {
                self.clocked.record(Event { kind: EventKind::resume(awaits), function, at });
            }
            _ if self.clocked.step(callee, at, awaits, entry) => {}
            _ => return false,
        }
        self.frame_owner.take(at.frame);
        true
    }

    /// The recorder, with the time now.
    #[inline(always)]
    pub fn now(&mut self) -> (&mut Recorder, Stamp) {
        self.clocked.now()
    }

    /// The recorder, with the time when the clock was last read.
    #[inline(always)]
    pub fn last(&mut self) -> (&mut Recorder, Stamp) {
        self.clocked.last()
    }

    #[inline(always)]
    pub fn recorder(&mut self) -> &mut Recorder {
        self.clocked.recorder()
    }

    /// Runs `work`, which may read the clock, without that counting as an event of the thread's.
    pub fn visit<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let (last_event, result) = (self.last_event(), work(self));
        self.visited = (self.last().1.wall, last_event);
        result
    }

    /// The wall time of the thread's last event, if it has had one.
    pub fn last_event(&mut self) -> Option<u64> {
        let (last, (visited_at, before)) = (self.last().1.wall, self.visited);
        if last == visited_at { before } else { Some(last) }
    }

    /// Prepares a paused recording for another thread to resume, with this id for its stack.
    #[cfg(can_listen)]
    pub fn begin_unseen(&mut self, position: Position, stack: u64) {
        self.position = Position { context_version: u64::MAX, ..position };
        *self.recorder().stack_id() = stack;
        self.visited = (self.last().1.wall, None);
    }

    /// As [`Self::code`], but looks only in the cache.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn cached_code(&self, address: usize) -> Option<CodeInfo> {
        self.codes.get(address)
    }

    #[inline(always)]
    pub fn code(&self, address: usize) -> Option<CodeInfo> {
        if let Some(info) = self.codes.get(address) {
            return Some(info);
        }
        yrs_system::cold_path();
        self.tables.codes.get(address)
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    #[inline(always)]
    pub fn move_to(&mut self, position: Position, context: usize) {
        let before = std::mem::replace(&mut self.position, position).context_version;
        if before == position.context_version {
            return;
        }
        let job = self.tables.spawns.take_for_context(context);
        if job.is_none() && before != u64::MAX && self.clocked.try_change_context() {
            return;
        }
        if job.is_some() {
            self.clocked.expect_root();
        }
        let (recorder, then) = self.last();
        match before {
            u64::MAX => recorder.hold_floating_regions(|_| true, then),
            _ => recorder.change_context(job, then),
        }
    }

    /// As [`Self::move_to`] for a thread that was steady and has no labels, if that takes no call. Otherwise gives `false`.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn try_move_to(&mut self, position: Position) -> bool {
        let is_done = position.frame_storage == self.position.frame_storage
            && !self.tables.spawns.may_have_contexts()
            && self.clocked.try_change_unlabelled_context();
        if is_done {
            self.position.context_version = position.context_version;
        }
        is_done
    }

    #[inline]
    pub fn answers(&self) -> &Answers {
        &self.answers
    }

    /// Says whether the answers name a context that is new to this thread.
    pub fn set_answers(&mut self, answers: Answers) -> bool {
        self.answers = answers;
        self.answers.context.is_some_and(|id| self.custom_contexts.insert(id))
    }

    /// The id callback's contexts that now count as finished.
    pub fn take_stale_contexts(&mut self) -> Vec<ContextId> {
        let count = self.custom_contexts.len();
        if count <= MOST_CUSTOM_CONTEXTS {
            return Vec::new();
        }
        self.custom_contexts.drain(..count / 2).collect()
    }

    #[inline]
    pub fn known_region(&self, name: &[u8]) -> Option<FunctionId> {
        self.regions.get(name).copied()
    }

    #[inline]
    pub fn region(&mut self, name: &[u8]) -> FunctionId {
        self.known_region(name).unwrap_or_else(|| {
            let region = self.tables.catalog.functions.intern(Function::probe(Text::new(name)));
            *self.regions.entry(name.into()).or_insert(region)
        })
    }

    /// Drops the recording. No lock may be held.
    pub fn release(self, py: Python<'_>) {
        self.greenlets.release(py);
    }

    pub fn heap_bytes(&mut self) -> usize {
        size_of::<Self>()
            + self.clocked.heap_bytes()
            + self.greenlets.heap_bytes()
            + self.builtins.heap_bytes()
            + table_bytes::<[ContextId; 2]>(self.custom_contexts.capacity())
            + table_bytes::<[usize; 6]>(self.regions.capacity())
    }
}
