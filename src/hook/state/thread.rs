//! What we keep for each thread, from its first event to its end.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crossbeam::utils::CachePadded;
use indexmap::IndexSet;
use pyo3::ffi;
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cell::Exclusive;
use super::code_cache::Slots;
use super::engine::{Engine, Settings, engine};
use super::greenlets::Greenlets;
use super::interpreter::State;
use super::objects::{item, names, or_none};
use super::store::{Finished, Store};
use crate::clock::ThreadClock;
use crate::profile::{ContextId, FunctionId, Tag};
use crate::recorder::{Recorder, table_bytes};

/// In [`Live::steady_version`]: every event needs a closer look.
pub const UNSTEADY: u64 = u64::MAX;

/// The state id of the thread that initialized Python.
pub const FIRST_STATE: u64 = 1;

const CAPSULE: &CStr = c"yappi_rs.thread";

pub struct Thread {
    /// Padded, so that two busy threads never share a cache line.
    pub live: CachePadded<Exclusive<Live>>,
    pub context: ContextId,
    pub ident: u64,
    pub native_id: u64,
    pub state_id: u64,
    /// It records destructors that run after the state's dictionary is gone. Nothing will announce
    /// its end, so it ends whenever its stack is empty.
    pub is_dying: bool,
    has_ended: AtomicBool,
    engine: &'static Engine,
}

#[repr(C)]
pub struct Live {
    /// While the state's context version equals this, events go straight to the recorder.
    pub steady_version: u64,
    pub recording: Option<Box<Recording>>,
    /// `None` after a change, until the thread's next event.
    pub settings: Option<Arc<Settings>>,
    /// Whether we may call greenlet here, which gives the thread a main greenlet. Without a GIL,
    /// greenlet 3.5 can crash as such a thread ends, so there we wait until the program has made one.
    pub may_use_greenlet: bool,
    pub traces_greenlets: bool,
}

#[repr(C)]
pub struct Recording {
    pub clock: ThreadClock,
    /// The front of the session's code cache, one pointer nearer.
    pub codes: Arc<Slots>,
    pub recorder: Recorder,
    pub session: Arc<Store>,
    /// The state's context version and frame storage when the strand was last worked out.
    pub seen: (u64, u64),
    /// What the user's callbacks last answered.
    pub answers: Answers,
    /// The contexts that the id callback has named on this thread, oldest first.
    pub custom_contexts: IndexSet<ContextId, FxBuildHasher>,
    pub greenlets: Greenlets,
    /// By method definition; `None` for our own.
    pub builtins: FxHashMap<usize, Option<FunctionId>>,
    pub regions: FxHashMap<Box<[u8]>, FunctionId>,
}

#[derive(Clone, Default)]
pub struct Answers {
    pub context: Option<ContextId>,
    pub tag: Option<Tag>,
}

impl Thread {
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }
}

impl Live {
    pub fn forget_settings(&mut self) -> Option<Arc<Settings>> {
        self.steady_version = UNSTEADY;
        self.settings.take()
    }

    pub fn recording_in(&mut self, session: &Store) -> Option<&mut Recording> {
        self.recording.as_deref_mut().filter(|recording| std::ptr::eq(&*recording.session, session))
    }

    /// The recording, unless it is paused or the thread is inside our own code.
    pub fn listening(&mut self) -> Option<&mut Recording> {
        let recording = self.recording.as_deref_mut()?;
        let recorder = &mut recording.recorder;
        (!recorder.is_paused() && recorder.muted_by().is_none()).then_some(recording)
    }
}

impl Recording {
    pub fn new(session: Arc<Store>, context: ContextId) -> Box<Self> {
        let (answers, custom_contexts, greenlets, builtins, regions) = Default::default();
        let recorder = Recorder::new(context, session.ledger.budget.clone());
        let (clock, seen) = (ThreadClock::for_this_thread(), (UNSTEADY, 0));
        let codes = session.codes.slots.clone();
        Box::new(Self {
            clock,
            codes,
            session,
            recorder,
            seen,
            answers,
            custom_contexts,
            greenlets,
            builtins,
            regions,
        })
    }

    /// Reads the clocks for anything but an event.
    pub fn checkpoint(&mut self) -> crate::clock::Stamp {
        let (now, waits) = (self.clock.now(), self.clock.take_waits());
        // With a GIL, taking over from another thread is counted instead, as yappi does.
        if cfg!(Py_GIL_DISABLED) && !self.recorder.is_paused() {
            self.recorder.count_switches(waits);
        }
        now
    }

    /// Drops it, with no lock held.
    pub fn release(self, py: Python<'_>) {
        self.greenlets.release(py);
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.recorder.heap_bytes()
            + self.greenlets.heap_bytes()
            + table_bytes::<[ContextId; 2]>(self.custom_contexts.capacity())
            + table_bytes::<[usize; 2]>(self.builtins.capacity())
            + table_bytes::<[usize; 6]>(self.regions.capacity())
    }
}

pub fn next_context_id() -> ContextId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed).into()
}

thread_local! {
    /// The record of the state that this OS thread last used, even if that has ended.
    static LATEST: RefCell<Option<Arc<Thread>>> = const { RefCell::new(None) };
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the calling thread, which the profiler started, out of every profile.
pub fn exclude_this_thread() {
    IS_OURS.set(true);
}

/// The thread that had the latest event: its state's id, and a counted reference. With a GIL one
/// global serves, which is faster than a thread-local and notices threads taking turns.
mod recent {
    use super::{Arc, Cell, Thread};

    type Slot = Cell<(u64, *const Thread)>;
    const EMPTY: (u64, *const Thread) = (0, std::ptr::null());

    #[cfg(not(Py_GIL_DISABLED))]
    #[inline(always)]
    fn with<R>(use_slot: impl FnOnce(&Slot) -> R) -> R {
        struct UnderGil(Slot);
        // SAFETY: it is only used by the thread that holds the GIL, or is alone after a fork.
        unsafe impl Sync for UnderGil {}
        static SLOT: UnderGil = UnderGil(Cell::new(EMPTY));
        use_slot(&SLOT.0)
    }

    #[cfg(Py_GIL_DISABLED)]
    #[inline(always)]
    fn with<R>(use_slot: impl FnOnce(&Slot) -> R) -> R {
        thread_local!(static SLOT: Slot = const { Cell::new(EMPTY) });
        SLOT.with(use_slot)
    }

    /// State ids start at one, so an empty slot matches none.
    #[inline(always)]
    pub fn get(state_id: u64) -> Option<*const Thread> {
        let (id, thread) = with(Cell::get);
        (id == state_id).then_some(thread)
    }

    pub fn set(thread: Option<&Arc<Thread>>) {
        let new = thread.map_or(EMPTY, |thread| (thread.state_id, Arc::into_raw(thread.clone())));
        let (_, old) = with(|slot| slot.replace(new));
        if !old.is_null() {
            // SAFETY: the slot owned this count.
            drop(unsafe { Arc::from_raw(old) });
        }
    }
}

/// Runs `use_live` on the calling thread's state if that is at hand. No Python code may run in it.
#[inline(always)]
pub fn if_recent<R>(state: State<'_>, use_live: impl FnOnce(&mut Live) -> Option<R>) -> Option<R> {
    // SAFETY: the slot holds a count. Only this thread, or with a GIL its holder, changes the slot.
    let thread = unsafe { &*recent::get(state.id())? };
    use_live(&mut thread.live.lock(state.py))
}

#[cfg(unix)]
pub fn forget_current() {
    recent::set(None);
}

/// The calling thread's record, which is created if need be.
pub fn attach(state: State<'_>) -> Option<Arc<Thread>> {
    if IS_OURS.get() {
        return None;
    }
    let latest = LATEST.try_with(|latest| latest.borrow().clone()).ok()?;
    let latest = latest.filter(|thread| std::ptr::eq(thread.engine, engine()));
    let thread = match latest {
        Some(thread) if thread.state_id == state.id() && !thread.has_ended() => {
            if recent::get(state.id()).is_some() {
                return Some(thread);
            }
            if let Some(recording) = thread.live.lock(state.py).listening() {
                recording.recorder.count_switches(1);
            }
            thread
        }
        latest => {
            let thread = find_or_create(state, latest)?;
            LATEST.set(Some(thread.clone()));
            thread
        }
    };
    recent::set(Some(&thread));
    Some(thread)
}

fn find_or_create(state: State<'_>, earlier: Option<Arc<Thread>>) -> Option<Arc<Thread>> {
    let is_dying =
        state.is_being_cleared() || earlier.as_ref().is_some_and(|t| t.state_id == state.id());
    let create = || {
        let (ident, native_id) = state.idents();
        let live = Live {
            steady_version: UNSTEADY,
            recording: None,
            settings: None,
            may_use_greenlet: !is_dying && (!cfg!(Py_GIL_DISABLED) || state.id() == FIRST_STATE),
            traces_greenlets: false,
        };
        Arc::new(Thread {
            live: CachePadded::new(Exclusive::new(live)),
            // A thread started by C code gets a new state for each callback, and is still one thread.
            context: earlier.map_or_else(next_context_id, |earlier| earlier.context),
            ident,
            native_id,
            state_id: state.id(),
            is_dying,
            has_ended: false.into(),
            engine: engine(),
        })
    };
    if is_dying {
        return Some(create());
    }
    // SAFETY: the dictionary is borrowed from the live state. A capsule with our name holds a
    // count of a `Thread`, which its destructor gives back.
    unsafe {
        let dict = Bound::from_borrowed_ptr_or_opt(state.py, ffi::PyThreadState_GetDict())?;
        let known = item(&dict, &names().state_key).and_then(|capsule| {
            let thread =
                ffi::PyCapsule_GetPointer(capsule.as_ptr(), CAPSULE.as_ptr()).cast::<Thread>();
            std::ptr::eq(thread.as_ref()?.engine, engine()).then(|| {
                Arc::increment_strong_count(thread);
                Arc::from_raw(thread)
            })
        });
        known.or_else(|| {
            let thread = create();
            let pointer = Arc::into_raw(thread.clone()).cast_mut().cast();
            let capsule = ffi::PyCapsule_New(pointer, CAPSULE.as_ptr(), Some(on_state_cleared));
            let capsule = or_none(state.py, Bound::from_owned_ptr_or_err(state.py, capsule))?;
            or_none(state.py, dict.set_item(&names().state_key, capsule)).map(|()| thread)
        })
    }
}

/// Usually runs on the thread itself, but on another after a fork and at finalization.
unsafe extern "C" fn on_state_cleared(capsule: *mut ffi::PyObject) {
    // SAFETY: this is our capsule's destructor, so the thread is attached and the count is ours.
    let (state, thread) = unsafe {
        let thread = ffi::PyCapsule_GetPointer(capsule, CAPSULE.as_ptr());
        (State::current(), Arc::from_raw(thread.cast::<Thread>()))
    };
    if std::ptr::eq(thread.engine, engine()) {
        super::contain(|| end(state, &thread));
    } else {
        // Inherited through a fork: its locks may be held, so it must not be touched or freed.
        std::mem::forget(thread);
    }
}

pub fn end(state: State<'_>, thread: &Arc<Thread>) {
    thread.has_ended.store(true, Relaxed);
    if recent::get(thread.state_id).is_some() {
        recent::set(None);
    }
    let mut live = thread.live.lock(state.py);
    let _settings = live.forget_settings();
    let session = live.recording.as_mut().map(|recording| {
        let now = recording.checkpoint();
        for (frame, progress) in recording.recorder.finish(now) {
            recording.session.orphans.insert(frame, progress);
        }
        recording.session.clone()
    });
    drop(live);
    if let Some(session) = session {
        session.hand_over(state.py, Finished::Thread(thread.clone()));
    }
}
