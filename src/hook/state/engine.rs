//! The state of the profiler in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use pyo3::prelude::*;

use super::callbacks::Callbacks;
use super::instances::InstanceRules;
use super::lines::LineTargets;
use super::store::Store;
use crate::ledger::{Captures, Limits};
use crate::profile::Clock;
use crate::recorder::Capture;
use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookKind {
    #[cfg(Py_3_12)]
    Monitoring,
    SetProfile,
}

/// What `start()` was asked for.
pub struct Options {
    pub hook: HookKind,
    pub builtins: bool,
    /// The id of the only thread state to profile.
    pub only_thread: Option<u64>,
    /// The address of the only greenlet to profile, under the greenlet backend.
    pub only_greenlet: Option<usize>,
    pub probes_only: bool,
    /// Recording was started by a capture, and ends with the last one.
    pub captures_only: bool,
    /// The interpreter is still starting up, which is no part of the program.
    pub before_program: AtomicBool,
    pub lines: LineTargets,
    pub instances: InstanceRules,
    pub limits: Limits,
}

impl Options {
    /// Whether these options change what is made of a code object.
    pub fn singles_out_code(&self) -> bool {
        self.probes_only || !self.lines.is_empty() || !self.instances.is_empty()
    }
}

/// Replaced as a whole, so that a thread can keep a copy and read it without a lock.
#[derive(Clone, Default)]
pub struct Settings {
    pub running: Option<Arc<Options>>,
    pub clock: Clock,
    pub greenlet_backend: bool,
    pub callbacks: Callbacks,
}

#[derive(Clone, Default)]
pub struct Current {
    pub settings: Arc<Settings>,
    pub session: Option<Arc<Store>>,
    /// Describes this process in each new session.
    pub process: Arc<Process>,
}

#[derive(Default)]
pub struct Process {
    pub host: Text,
    pub argv: Vec<Text>,
    pub python: Text,
}

pub struct Engine {
    /// Held by whoever starts, stops, clears or changes settings.
    control: ReentrantMutex<()>,
    pub current: Mutex<Current>,
    pub captures: Arc<Captures>,
    pub void: Arc<Capture>,
}

static ENGINE: AtomicPtr<Engine> = AtomicPtr::new(std::ptr::null_mut());

#[inline]
pub fn engine() -> &'static Engine {
    // SAFETY: the pointer is set at import, before anything can call this, and is never freed.
    unsafe { &*ENGINE.load(Ordering::Acquire) }
}

/// A copy of whether the settings say to run, for a quick way out that takes no lock.
static RUNNING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn may_be_running() -> bool {
    RUNNING.load(Ordering::Relaxed)
}

fn install(current: Current) {
    let (control, captures) = Default::default();
    let engine = Engine { control, current: Mutex::new(current), captures, void: Capture::void() };
    ENGINE.store(Box::into_raw(Box::new(engine)), Ordering::Release);
}

pub fn initialize() {
    if !ENGINE.load(Ordering::Acquire).is_null() {
        return;
    }
    install(Current::default());
    // Python's own fork hooks run too late: it first destroys the other threads' objects, which
    // fires events.
    #[cfg(unix)]
    // SAFETY: the handler is a function of this library, which Python never unloads.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_forked_child));
    }
}

/// Abandons the parent's engine, whose locks may be held by threads that no longer exist. The
/// child keeps the settings, and gets a session of its own when it first needs one.
#[cfg(unix)]
extern "C" fn in_forked_child() {
    super::contain(|| {
        let inherited = engine().current.try_lock().map(|current| current.clone());
        let inherited = inherited.unwrap_or_default();
        install(Current { session: None, ..inherited });
        super::thread::forget_current();
    });
}

impl Engine {
    /// Waits detached, because the holder may need the GIL to finish.
    pub fn control(&self, py: Python<'_>) -> ReentrantMutexGuard<'_, ()> {
        loop {
            if let Some(guard) = self.control.try_lock() {
                return guard;
            }
            py.detach(|| drop(self.control.lock()));
        }
    }

    pub fn try_control(&self) -> Option<ReentrantMutexGuard<'_, ()>> {
        self.control.try_lock()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.current.lock().settings.clone()
    }

    /// The session, which is created if recording is on and there is none.
    pub fn session(&self) -> Option<Arc<Store>> {
        let mut current = self.current.lock();
        if let (None, Some(options)) = (&current.session, &current.settings.running) {
            let session = Store::new(&current.process, options, self.captures.clone());
            current.session = Some(Arc::new(session));
        }
        current.session.clone()
    }

    /// Changes the settings, and has every thread take notice at its next event.
    pub fn change(&self, py: Python<'_>, change: impl FnOnce(&mut Settings)) {
        let mut current = self.current.lock();
        let mut settings = Settings::clone(&current.settings);
        change(&mut settings);
        RUNNING.store(settings.running.is_some(), Ordering::Relaxed);
        // Dropping the old ones can run Python code, so it waits until no lock is held.
        let _old = std::mem::replace(&mut current.settings, Arc::new(settings));
        let session = current.session.clone();
        drop(current);
        for thread in session.iter().flat_map(|session| session.threads()) {
            let _theirs = thread.live.lock(py).forget_settings();
        }
    }
}
