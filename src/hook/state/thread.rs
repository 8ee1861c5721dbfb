//! What we keep for each thread, from its first event to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use yrs_model::ContextId;
use yrs_system::alert::Alert;

use super::recording::Recording;
use super::wait_state::RegisteredThread;
use crate::hook::cpython::{Alerted, Exclusive, Guard, Ids, fork};
use crate::hook::tables::{Settings, Tables};

/// The state id of the thread that initialized Python.
pub const FIRST_STATE: u64 = 1;

/// In [`Live::steady_version`]: every event takes the slow path.
const UNSTEADY: u64 = u64::MAX;

pub struct Thread {
    pub cell: Arc<Exclusive<Live>>,
    /// Unique in the process, even among the successive states of one thread.
    pub serial: u64,
    pub context: ContextId,
    pub ident: u64,
    pub native_id: u64,
    pub state_id: u64,
    pub state_address: usize,
    pub waits: Option<Arc<RegisteredThread>>,
    /// The record is for destructors that run after the state's dictionary is gone. Nothing will announce
    /// such a thread's end, so the record ends whenever its stack is empty.
    pub is_dying: bool,
    /// Whether the thread has been seen to be past the start-up code of `threading`.
    pub has_started: AtomicBool,
    has_ended: AtomicBool,
    generation: u32,
}

impl Thread {
    pub fn new(
        ids: Ids,
        waits: Option<Arc<RegisteredThread>>,
        context: ContextId,
        is_dying: bool,
    ) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Ids { state_id, state_address, ident, native_id } = ids;
        let may_use_greenlet = !is_dying && (!cfg!(Py_GIL_DISABLED) || state_id == FIRST_STATE);
        Arc::new(Self {
            cell: Arc::new(Exclusive::new(Live { may_use_greenlet, ..Live::new(None) })),
            serial: SERIAL.fetch_add(1, Relaxed),
            context,
            ident,
            native_id,
            state_id,
            state_address,
            waits,
            is_dying,
            has_started: false.into(),
            has_ended: false.into(),
            generation: fork::generation(),
        })
    }

    #[inline]
    pub fn lock(&self, py: Python<'_>) -> Guard<'_, Live> {
        self.cell.lock(py)
    }

    /// Whether the record was inherited from the parent process through a fork.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub fn note_end(&self) {
        self.has_ended.store(true, Relaxed);
    }
}

/// The part of a thread that changes.
#[repr(C)]
pub struct Live {
    /// While the state's context version equals this, events go straight to the recorder. It is
    /// [`UNSTEADY`] whenever there is no recording, or a thread has no settings.
    steady_version: u64,
    recording: Option<Box<Recording>>,
    /// Takes the place of `steady_version` while the thread is inside our own code, whose events are ignored.
    muted_version: u64,
    /// `None` after a change, until the thread's next event.
    settings: Option<Arc<Settings>>,
    /// Whether we may call greenlet here, which gives the thread a main greenlet. Without a GIL,
    /// greenlet 3.5 can crash as such a thread ends, so there we wait until the program has made one.
    pub may_use_greenlet: bool,
    /// Whether our greenlet trace function is installed on the thread.
    pub traces_greenlets: bool,
    /// The context version at which a new greenlet has made calls, but has yet to reach its own function.
    pub before_greenlet_root: Option<u64>,
}

impl Alerted for Live {
    fn on_alert(&mut self) {
        if Alert::Memory.is_raised() || Alert::Unnamed.is_raised() {
            self.set_steady_at(None);
        }
    }
}

impl Live {
    pub fn new(recording: Option<Box<Recording>>) -> Self {
        Self {
            steady_version: UNSTEADY,
            muted_version: UNSTEADY,
            recording,
            settings: None,
            may_use_greenlet: false,
            traces_greenlets: false,
            before_greenlet_root: None,
        }
    }

    #[inline(always)]
    pub fn is_steady_at(&self, context_version: u64) -> bool {
        self.steady_version == context_version
    }

    /// Whether only a change of `contextvars` context can stand between an event and the recorder.
    #[inline]
    pub fn was_steady(&self) -> bool {
        self.steady_version != UNSTEADY
    }

    /// With `None`, every event takes the slow path.
    #[inline]
    pub fn set_steady_at(&mut self, context_version: Option<u64>) {
        (self.steady_version, self.muted_version) = (context_version.unwrap_or(UNSTEADY), UNSTEADY);
    }

    /// Whether the thread would be steady if it were not inside our own code.
    #[inline]
    pub fn is_muted_at(&mut self, context_version: u64) -> bool {
        self.muted_version == context_version
            && self.recording().is_some_and(|it| it.recorder().muted_by().is_some())
    }

    #[inline]
    pub fn set_muted_at(&mut self, context_version: u64) {
        (self.steady_version, self.muted_version) = (UNSTEADY, context_version);
    }

    #[inline(always)]
    pub fn recording(&mut self) -> Option<&mut Recording> {
        self.recording.as_deref_mut()
    }

    /// The recording, if it belongs to the store that has these tables.
    pub fn recording_in(&mut self, tables: &Arc<Tables>) -> Option<&mut Recording> {
        self.recording().filter(|recording| Arc::ptr_eq(&recording.tables, tables))
    }

    /// As [`Self::recording_in`], for a caller that may be another thread.
    pub fn visit_recording_in(&mut self, tables: &Arc<Tables>) -> Option<&mut Recording> {
        let recording = self.recording_in(tables)?;
        recording.clocked.apply_for_visitor();
        Some(recording)
    }

    /// The recording, unless it is paused or the thread is inside our own code.
    pub fn listening(&mut self) -> Option<&mut Recording> {
        let recording = self.recording()?;
        let recorder = recording.recorder();
        (!recorder.sums.is_paused() && recorder.muted_by().is_none()).then_some(recording)
    }

    /// Returns the old recording, to be released once no lock is held.
    pub fn replace_recording(&mut self, new: Option<Box<Recording>>) -> Option<Box<Recording>> {
        self.set_steady_at(None);
        std::mem::replace(&mut self.recording, new)
    }

    pub fn settings(&self) -> Option<&Arc<Settings>> {
        self.settings.as_ref()
    }

    /// Returns the old settings. Dropping them can run Python code, so must wait until no lock is held.
    pub fn replace_settings(&mut self, new: Option<Arc<Settings>>) -> Option<Arc<Settings>> {
        self.set_steady_at(None);
        std::mem::replace(&mut self.settings, new)
    }
}

pub fn next_context_id() -> ContextId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed).into()
}

struct Entry {
    thread: Arc<Thread>,
    /// Whether the thread itself has adopted the record, so that its end will be reported.
    is_adopted: bool,
}

/// The record of each live thread, by state id, so that one thread can find or make another's.
#[derive(Default)]
pub struct ThreadRegistry(Mutex<FxHashMap<u64, Entry>>);

impl ThreadRegistry {
    pub fn find_or_add(
        &self,
        state_id: u64,
        adopts: bool,
        new: impl FnOnce() -> Arc<Thread>,
    ) -> Arc<Thread> {
        let mut entries = self.0.lock();
        let entry =
            entries.entry(state_id).or_insert_with(|| Entry { thread: new(), is_adopted: false });
        entry.is_adopted |= adopts;
        entry.thread.clone()
    }

    pub fn remove(&self, thread: &Thread) {
        self.0.lock().remove(&thread.state_id);
    }

    #[cfg(can_listen)]
    pub fn remove_unadopted(&self, is_gone: impl Fn(u64) -> bool) -> Vec<Arc<Thread>> {
        let should_go = |&id: &u64, entry: &mut Entry| !entry.is_adopted && is_gone(id);
        self.0.lock().extract_if(should_go).map(|(_, entry)| entry.thread).collect()
    }
}
