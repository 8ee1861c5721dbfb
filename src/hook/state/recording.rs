//! One thread's part in one store.

use std::sync::Arc;

use indexmap::IndexSet;
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{ContextId, Function, FunctionId, Text};
use yrs_recorder::work::Waiting;
use yrs_recorder::{Activation, Callee, Clocked, Entry, Recorder, table_bytes};
use yrs_system::clock::{Meter, Stamp, SystemClocks};

use crate::hook::cpython::Position;
use crate::hook::tables::{Answers, BuiltinCache, CodeInfo, Greenlets, Slots, Tables};

/// Past this many contexts from the id callback on one thread, the older half count as finished.
const MOST_CUSTOM_CONTEXTS: usize = 4096;

#[repr(C)] // Keeps what every event reads side by side.
pub struct Recording {
    /// A copy of `tables.codes.slots`, which saves each event one pointer dereference.
    codes: Slots,
    clocked: Clocked,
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
        Box::new(Self {
            codes: tables.codes.slots.clone(),
            clocked: Clocked::new(clocks, recorder),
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
    pub fn enter(&mut self, callee: Callee, activation: Activation) {
        self.clocked.enter(callee, activation);
    }

    /// See [`Clocked::exit_brief`].
    #[inline(always)]
    pub fn exit_brief(&mut self, activation: Activation) -> bool {
        self.clocked.exit_brief(activation)
    }

    /// See [`Clocked::step`].
    #[inline(always)]
    pub fn step(&mut self, callee: Callee, at: Activation, awaits: bool, entry: Entry) -> bool {
        self.clocked.step(callee, at, awaits, entry)
    }

    /// See [`Clocked::suspend_awaiting`].
    #[inline(always)]
    pub fn suspend_awaiting(&mut self, at: Activation, waiting: impl FnOnce(&Recorder) -> Waiting) {
        self.clocked.suspend_awaiting(at, waiting);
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

    /// Unlike [`Self::recorder`], this leaves brief calls and deferred events as they are.
    #[inline(always)]
    pub fn meter(&mut self) -> &mut Meter {
        self.clocked.meter()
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

    /// Counts the time since `wall` as profiler overhead, except for any before the clock's latest reading.
    pub fn charge_since(&mut self, wall: u64) {
        let (recorder, then) = self.last();
        recorder.sums.meter.charge_since(wall.max(then.wall));
    }

    pub fn set_collecting(&mut self, is_collecting: bool) {
        self.clocked.set_collecting(is_collecting);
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

    /// A change of context means that a task suspended, which matters if nothing else reported it.
    #[inline(always)]
    pub fn move_to(&mut self, position: Position, context: usize) {
        let before = std::mem::replace(&mut self.position, position).context_version;
        let (recorder, then) = self.clocked.last();
        if before != position.context_version {
            let job = self.tables.spawns.take_for_context(context);
            if before != u64::MAX {
                recorder.tasks().switch_context(job);
            }
            if recorder.has_floating_regions() {
                recorder.hold_floating_regions(|_| true, then);
            }
        }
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
            + self.recorder().heap_bytes()
            + self.greenlets.heap_bytes()
            + self.builtins.heap_bytes()
            + table_bytes::<[ContextId; 2]>(self.custom_contexts.capacity())
            + table_bytes::<[usize; 6]>(self.regions.capacity())
    }
}
