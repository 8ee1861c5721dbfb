//! The state of the profiler in this process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::ThreadId;
use std::time::Duration;

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use pyo3::prelude::*;
use rustc_hash::FxHashSet;
use yrs_model::{Clock, MeasureSet, PartialFunctions, Session, SessionId, Source};
use yrs_recorder::bursts::Origin;
use yrs_recorder::ledger::OpenCaptures;
use yrs_system::clock::since_epoch;

use super::budget::{Budget, Terms};
use super::store::Store;
use super::thread::ThreadRegistry;
use super::wait_state;
use crate::hook::cpython::door::{is_finalizing, release_dropped};
use crate::hook::cpython::fork::{AloneInChild, Replaceable};
use crate::hook::cpython::support::Process;
use crate::hook::tables::{Extent, Settings, Tables};

/// The code that light mode has switched off. The interpreter remembers a `DISABLE` until it is undone, so
/// this outlives a store and a fork.
#[derive(Clone, Default)]
pub struct SwitchedOff {
    /// Whether light mode is on. The settings change only after all code has been switched on again.
    pub may_grow: bool,
    /// The addresses of the code objects.
    pub codes: FxHashSet<usize>,
    pub functions: PartialFunctions,
}

#[derive(Clone, Default)]
struct Current {
    settings: Arc<Settings>,
    store: Option<Arc<Store>>,
    /// Describes this process in each new session.
    process: Arc<Process>,
    /// What events cost under the hooks that were last switched on, if that is known.
    price: Option<u64>,
    switched_off: SwitchedOff,
    budget: Option<(Terms, Arc<Budget>)>,
}

/// An open `capture()` block.
#[derive(Clone, Copy)]
pub struct Block {
    pub extent: Extent,
    pub opened_by: ThreadId,
}

#[derive(Default)]
pub struct Engine {
    /// Held by whoever starts, stops, clears or changes settings.
    control: ReentrantMutex<()>,
    current: Mutex<Current>,
    /// By capture id.
    pub blocks: Mutex<BTreeMap<u64, Block>>,
    pub shares: Arc<OpenCaptures>,
    pub thread_registry: ThreadRegistry,
}

/// The control lock, held. Dropping it releases the program's objects that are no longer needed.
pub struct Control<'a, 'py> {
    guard: Option<ReentrantMutexGuard<'a, ()>>,
    py: Python<'py>,
}

impl Drop for Control<'_, '_> {
    fn drop(&mut self) {
        self.guard = None;
        release_dropped(self.py);
    }
}

static ENGINE: Replaceable<Engine> = Replaceable::empty();

#[inline]
pub fn engine() -> &'static Engine {
    ENGINE.get().expect("set at import")
}

/// A copy of whether the settings say to run, for a quick way out that takes no lock.
static RUNNING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn may_be_running() -> bool {
    RUNNING.load(Relaxed)
}

/// As [`RUNNING`], for whether there is a budget.
static HAS_BUDGET: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn may_have_budget() -> bool {
    HAS_BUDGET.load(Relaxed)
}

pub fn initialize() {
    if ENGINE.get().is_none() {
        ENGINE.replace(Engine::default());
        wait_state::start_afresh();
    }
}

pub fn new_session(process: &Process) -> Session {
    let started = since_epoch();
    let (mut random, pid) = ([0; 16], std::process::id());
    let id = match getrandom::fill(&mut random) {
        Ok(()) => u128::from_le_bytes(random),
        Err(_) => u128::from(started) << 32 | u128::from(pid),
    };
    Session {
        id: SessionId(id),
        source: Source::YappiRs,
        host: process.host.clone(),
        pid,
        argv: process.argv.clone(),
        keeps_arguments: Some(false),
        python: process.python.clone(),
        started_ns: started,
        measures: Some(MeasureSet::ALL),
        ..Session::default()
    }
}

impl Engine {
    /// The child keeps the settings and its one thread's blocks, and gets a store of its own when it
    /// first needs one.
    pub fn abandon(&self, _alone: &AloneInChild) {
        let inherited = self.current.try_lock().map(|current| current.clone()).unwrap_or_default();
        let mut blocks = self.blocks.try_lock().map(|blocks| blocks.clone()).unwrap_or_default();
        blocks.retain(|_, block| block.opened_by == std::thread::current().id());
        wait_state::start_afresh();
        let shares = Arc::<OpenCaptures>::default();
        for &capture in blocks.keys() {
            shares.open(capture);
        }
        let is_recording = inherited.settings.running.is_some();
        let own_budget = |(terms, _): &(Terms, _)| {
            (*terms, Arc::new(Budget::new(*terms, is_recording, Origin::Forked)))
        };
        let budget = inherited.budget.as_ref().map(own_budget);
        let current = Mutex::new(Current { store: None, budget, ..inherited });
        ENGINE.replace(Self { current, blocks: Mutex::new(blocks), shares, ..Self::default() });
    }

    /// Waits detached, because the holder may need the GIL to finish. Gives `None` once Python is
    /// finalizing, when the holder may be a daemon thread that will never run again.
    pub fn control<'py>(&self, py: Python<'py>) -> Option<Control<'_, 'py>> {
        loop {
            match self.control.try_lock() {
                None if !is_finalizing() => {
                    py.detach(|| drop(self.control.try_lock_for(Duration::from_millis(100))));
                }
                guard => return Some(Control { guard: Some(guard?), py }),
            }
        }
    }

    pub fn try_control(&self) -> Option<ReentrantMutexGuard<'_, ()>> {
        self.control.try_lock()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.current.lock().settings.clone()
    }

    pub fn is_recording(&self) -> bool {
        self.settings().running.is_some()
    }

    /// Unlike a copy of the settings, this can never be left holding one of the program's objects.
    pub fn clock(&self) -> Clock {
        self.current.lock().settings.clock
    }

    pub fn process(&self) -> Arc<Process> {
        self.current.lock().process.clone()
    }

    pub fn set_process(&self, process: Process) {
        self.current.lock().process = Arc::new(process);
    }

    pub fn price(&self) -> Option<u64> {
        self.current.lock().price
    }

    pub fn set_price(&self, price: Option<u64>) {
        self.current.lock().price = price;
    }

    pub fn budget(&self) -> Option<Arc<Budget>> {
        may_have_budget().then(|| Some(self.current.lock().budget.as_ref()?.1.clone()))?
    }

    /// Begins, changes or ends the budget.
    pub fn set_budget(&self, terms: Option<Terms>) {
        let mut current = self.current.lock();
        let known = current.budget.take().map(|it| it.1);
        let is_recording = current.settings.running.is_some();
        current.budget = terms.map(|terms| {
            let budget =
                known.unwrap_or_else(|| Budget::new(terms, is_recording, Origin::Asked).into());
            budget.set_terms(terms);
            (terms, budget)
        });
        HAS_BUDGET.store(terms.is_some(), Relaxed);
    }

    /// The store, which is created if there is none and recording is on or resting.
    #[inline]
    pub fn store(&self) -> Option<Arc<Store>> {
        let mut current = self.current.lock();
        current.store.clone().or_else(|| self.create_store(&mut current))
    }

    #[cold]
    fn create_store(&self, current: &mut Current) -> Option<Arc<Store>> {
        let options = current.settings.options()?;
        let (session, shares) = (new_session(&current.process), self.shares.clone());
        let store = Store::new(session, &current.settings.subscriptions, options, shares);
        *store.tables.catalog.switched_off.lock() = current.switched_off.functions.clone();
        Some(current.store.insert(Arc::new(store)).clone())
    }

    /// The store that has these tables, unless it has been discarded.
    pub fn store_of(&self, tables: &Arc<Tables>) -> Option<Arc<Store>> {
        self.current.lock().store.as_ref().filter(|it| Arc::ptr_eq(&it.tables, tables)).cloned()
    }

    pub fn forget_store(&self, store: &Arc<Store>) {
        self.current.lock().store.take_if(|current| Arc::ptr_eq(current, store));
    }

    /// The store cannot change during `work`, in which no Python code may run.
    pub fn with_switched_off<R>(
        &self,
        work: impl FnOnce(&mut SwitchedOff, Option<&Tables>) -> R,
    ) -> R {
        let Current { switched_off, store, .. } = &mut *self.current.lock();
        work(switched_off, store.as_ref().map(|store| &*store.tables))
    }

    /// Changes the settings, and has every thread take notice at its next event.
    pub fn change(&self, py: Python<'_>, change: impl FnOnce(&mut Settings)) {
        let mut current = self.current.lock();
        let mut settings = Settings::clone(&current.settings);
        change(&mut settings);
        RUNNING.store(settings.running.is_some(), Relaxed);
        // Dropping the old settings can free code objects, so it waits until no lock is held.
        let _old = std::mem::replace(&mut current.settings, Arc::new(settings));
        let store = current.store.clone();
        drop(current);
        for thread in store.iter().flat_map(|store| store.threads()) {
            let _theirs = thread.lock(py).replace_settings(None);
        }
    }
}
