//! The listener's part in the background thread: it hands each client's request to a helper.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam::atomic::AtomicCell;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashSet;
use yrs_system::clock::monotonic;
use yrs_system::{descriptors, memory, threads};

use super::conversation;
use super::sessions::ClientSessions;
use super::wire::Ticket;
use crate::background::{self, Dormancy, Presence, Service, background};
use crate::hook::control::remote;
use crate::hook::cpython::State;
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::fork::{Forking, Replaceable};
use crate::hook::cpython::panics::contain;
use crate::hook::engine;

/// How often to look for clients that have gone.
const CLIENT_CHECK: Duration = Duration::from_millis(100);
/// A temporary listener stops once no client has come for this long.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenMode {
    WithForks,
    /// Forks listen only if they begin while a client is recording.
    WithoutForks,
    /// For a client that has injected the listener, as a debugger would.
    Temporarily,
    Never,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Lifetime {
    #[default]
    Off,
    Temporary,
    Permanent,
}

/// One process's listener.
#[derive(Default)]
struct Listener {
    lifetime: AtomicCell<Lifetime>,
    /// When a client last came, or listening began, on the monotonic clock.
    wanted_at: AtomicU64,
    /// The requests being answered. A waiting client signals again, and a second helper would wait for a request in
    /// vain.
    being_answered: Mutex<FxHashSet<u64>>,
    sessions: ClientSessions,
    /// Whether `sessions` may be non-empty. Waiting for its lock would end the thread's dormancy.
    has_sessions: AtomicBool,
    /// This is a forked child that has not started to listen yet.
    needs_start: AtomicBool,
}

static LISTENER: Replaceable<Listener> = Replaceable::empty();
/// The latest choice of the program, or of `yrs run`.
static MODE: AtomicCell<ListenMode> = AtomicCell::new(ListenMode::Temporarily);
/// How a forked child is to listen, once it shows that it goes on running Python.
static INHERITED: AtomicCell<Lifetime> = AtomicCell::new(Lifetime::Off);

/// Returns whether the process can now be reached.
pub fn listen(py: Python<'_>, mode: ListenMode) -> PyResult<bool> {
    let Some(_control) = engine().control(py) else { return Ok(false) };
    if mode != ListenMode::Temporarily {
        MODE.store(mode);
    }
    if LISTENER.get().is_none() {
        if MODE.load() == ListenMode::Never {
            return Ok(false);
        }
        LISTENER.replace(Listener::default());
        background::register(py, &Listening)?;
    }
    if threads::id() == std::process::id() {
        background::watch_calling_thread();
    }
    let lifetime = match (MODE.load(), mode, listener().lifetime.load()) {
        (ListenMode::Never, ..) => Lifetime::Off,
        (_, ListenMode::Temporarily, Lifetime::Off | Lifetime::Temporary) => Lifetime::Temporary,
        _ => Lifetime::Permanent,
    };
    listener().start(lifetime);
    Ok(lifetime != Lifetime::Off && background().presence() != Presence::Gone)
}

/// For `atexit`. May be called again. Dumps still work afterwards.
pub fn at_exit(py: Python<'_>) {
    let Some(Listener { sessions, .. }) = LISTENER.get() else { return };
    // A program may run its exit functions itself, and go on.
    if State::of(py).frame().is_none() && background().switcher.is_open() {
        for client in sessions.clients() {
            let _ =
                descriptors::with_own_table(|| conversation::send_exit_window(client, sessions));
        }
    }
}

fn listener() -> &'static Listener {
    LISTENER.get().expect("made before the service is registered")
}

impl Listener {
    fn start(&self, lifetime: Lifetime) {
        self.wanted_at.store(monotonic(), SeqCst);
        self.lifetime.store(lifetime);
        INHERITED.store(lifetime);
        background().update();
    }

    fn answer(&'static self, number: u64) {
        if self.lifetime.load() == Lifetime::Off || !self.being_answered.lock().insert(number) {
            return;
        }
        let respond = move || {
            memory::adopt_thread();
            let ticket = Ticket::from_number(number);
            contain(|| {
                drop(descriptors::with_own_table(|| conversation::answer(ticket, &self.sessions)))
            });
            self.being_answered.lock().remove(&number);
            self.has_sessions.store(true, SeqCst);
            background().wake();
        };
        let helpers = &background().helpers;
        if !helpers.start(respond) {
            // If no helper can be started, the background thread answers, one client at a time.
            if helpers.are_idle() {
                respond();
            }
            self.being_answered.lock().remove(&number);
        }
    }
}

struct Listening;

impl Service for Listening {
    /// A listener that has been turned off stays until its clients' recording has been ended.
    fn needs_thread(&self) -> bool {
        listener().lifetime.load() != Lifetime::Off || listener().has_sessions.load(SeqCst)
    }

    fn is_listening(&self) -> bool {
        self.needs_thread()
    }

    fn serve(&self, dormancy: &mut Dormancy, request: Option<u64>) -> Duration {
        let listener = listener();
        let Listener { lifetime, wanted_at, sessions, has_sessions, .. } = listener;
        if has_sessions.swap(false, SeqCst) || request.is_some() {
            let serve = || {
                if let Some(number) = request {
                    listener.answer(number);
                }
                if lifetime.load() == Lifetime::Off {
                    sessions.end_all();
                }
                sessions.reconcile();
                has_sessions.fetch_or(!sessions.is_empty(), SeqCst);
            };
            dormancy.allow_allocation(|| contain(serve));
            wanted_at.store(monotonic(), SeqCst);
        }
        let then = wanted_at.load(SeqCst);
        if Duration::from_nanos(monotonic().saturating_sub(then)) > LINGER
            && lifetime.compare_exchange(Lifetime::Temporary, Lifetime::Off).is_ok()
            && wanted_at.load(SeqCst) != then
        {
            // `listen` has been called meanwhile.
            let _ = lifetime.compare_exchange(Lifetime::Off, Lifetime::Temporary);
        }
        let is_waiting = has_sessions.load(SeqCst) || lifetime.load() == Lifetime::Temporary;
        if is_waiting { CLIENT_CHECK } else { Duration::MAX }
    }

    fn before_fork(&self) {
        let Listener { lifetime, sessions, needs_start, .. } = listener();
        if Forking::now() != Forking::ToExec {
            sessions.note_fork();
        }
        // A child that has yet to start listening passes on what it inherited.
        if !needs_start.load(SeqCst) {
            INHERITED.store(match (MODE.load(), sessions.is_empty()) {
                (ListenMode::WithoutForks, true) => Lifetime::Off,
                (ListenMode::WithoutForks, false) => Lifetime::Temporary,
                _ => lifetime.load(),
            });
        }
    }

    fn in_forked_child(&self) {
        let needs_start = (Forking::now() != Forking::ToExec).into();
        LISTENER.replace(Listener { needs_start, ..Listener::default() });
    }

    fn start_in_child(&self) {
        let listener = listener();
        if listener.needs_start.swap(false, SeqCst) {
            listener.sessions.end_inherited();
            listener.has_sessions.store(!listener.sessions.is_empty(), SeqCst);
            listener.start(INHERITED.load());
        }
    }

    fn after_python_fork(&self, py: Python<'_>) -> Fallible<()> {
        let ended = remote::all().into_iter().try_for_each(|it| remote::remove(py, it));
        self.start_in_child();
        ended
    }
}
