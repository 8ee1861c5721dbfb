//! A session for each client that records, from its first request until it leaves, dies or falls silent.
//!
//! Switching recording on or off needs the GIL, which may be long in coming. So a request only queues a
//! `Action`, and one helper thread carries the steps out.

use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use yrs_model::{Error, Result};
use yrs_recorder::ledger::{Reading, SubscriberId};
use yrs_system::clock::Instant;
use yrs_system::descriptors;
use yrs_system::linux::process::{self, Process};

use super::wire::{Fetch, Phase, Window};
use crate::background::{Start, background};
use crate::hook::control::{command, remote};
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::remote::Wait;

const MAX_SESSIONS: usize = 16;
/// A silent client's recording is stopped after the first time, and its session dropped after the second.
const LAPSE_AFTER: Duration = Duration::from_secs(10);
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
enum Action {
    Subscribe(remote::Wishes),
    Unsubscribe(SubscriberId),
    Remove(SubscriberId),
}

impl Action {
    /// Returns the session's remote subscriber after the action.
    fn carry_out(self, py: Python<'_>) -> Fallible<Option<SubscriberId>> {
        match self {
            Self::Subscribe(wishes) => subscribe(py, wishes).map(Some),
            Self::Unsubscribe(subscriber) => {
                remote::unsubscribe(py, subscriber).map(|()| Some(subscriber))
            }
            Self::Remove(subscriber) => remote::remove(py, subscriber).map(|()| None),
        }
    }
}

struct ClientSession {
    /// The client's pid, or zero if the client is outside this process's container.
    pid: u32,
    phase: Phase,
    subscriber: Option<SubscriberId>,
    /// What the switching helper has yet to do.
    action: Option<Action>,
    heard_at: Instant,
    window_began: Instant,
    lapsed_at: Option<Instant>,
    /// How often the process has forked since the last window.
    forks: u32,
}

#[derive(Default)]
pub struct ClientSessions {
    /// By `Ticket::client`.
    all: Mutex<FxHashMap<u64, ClientSession>>,
}

impl ClientSession {
    fn new(pid: u32, action: Action) -> Self {
        let (phase, now) = (Phase::Starting, Instant::now());
        Self {
            pid,
            phase,
            subscriber: None,
            action: Some(action),
            heard_at: now,
            window_began: now,
            lapsed_at: None,
            forks: 0,
        }
    }

    fn end(&mut self) {
        (self.phase, self.action) = (Phase::Ending, self.subscriber.map(Action::Remove));
    }
}

impl ClientSessions {
    /// For a child that C code has forked: ends the remote subscribers that it inherited without their
    /// clients.
    pub fn end_inherited(&self) {
        for subscriber in remote::all() {
            let mut session = ClientSession::new(0, Action::Remove(subscriber));
            session.subscriber = Some(subscriber);
            session.end();
            self.all.lock().insert(u64::MAX - subscriber, session);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().is_empty()
    }

    pub fn note_fork(&self) {
        for session in self.all.lock().values_mut() {
            session.forks = session.forks.saturating_add(1);
        }
    }

    pub fn begin(&self, client: u64, pid: u32, wishes: remote::Wishes) -> Phase {
        let mut all = self.all.lock();
        if all.len() >= MAX_SESSIONS {
            return Phase::Failed(format!("{MAX_SESSIONS} clients are recording it already"));
        }
        let new = || ClientSession::new(pid, Action::Subscribe(wishes));
        all.entry(client).or_insert_with(new).phase.clone()
    }

    /// Also counts as hearing from the client.
    pub fn phase(&self, client: u64) -> Phase {
        self.all.lock().get_mut(&client).map_or(Phase::Over, |session| {
            session.heard_at = Instant::now();
            session.phase.clone()
        })
    }

    pub fn end(&self, client: u64) {
        if let Some(session) = self.all.lock().get_mut(&client) {
            session.end();
        }
    }

    pub fn end_all(&self) {
        let mut all = self.all.lock();
        all.values_mut().filter(|it| it.phase != Phase::Ending).for_each(ClientSession::end);
    }

    /// The clients that have work to fetch.
    pub fn clients(&self) -> Vec<u64> {
        let all = self.all.lock();
        all.iter().filter(|(_, it)| it.phase == Phase::Recording).map(|it| *it.0).collect()
    }

    /// `None` unless the client's recording has begun and its session has not ended.
    pub fn window(&self, client: u64, fetch: Fetch) -> Option<Result<Window>> {
        let mut all = self.all.lock();
        let is_fetchable = |phase: &Phase| matches!(phase, Phase::Recording | Phase::Lapsed);
        let session = all.get_mut(&client).filter(|it| is_fetchable(&it.phase))?;
        let subscriber = session.subscriber?;
        let until = session.lapsed_at.unwrap_or_else(Instant::now);
        let length = until - std::mem::replace(&mut session.window_began, until);
        let (has_lapsed, forks) = (session.lapsed_at.is_some(), std::mem::take(&mut session.forks));
        session.heard_at = Instant::now();
        drop(all);
        remote::end_presumed_waits_that_are_over();
        let how = match fetch {
            Fetch::Routed if !has_lapsed => Reading::Take,
            Fetch::All if !has_lapsed => Reading::TakeAll,
            _ => Reading::Last,
        };
        let profile = command::read(subscriber, how);
        Some(profile.map(|profile| Window { profile, length, has_lapsed, forks }))
    }

    /// Ends the sessions of clients that have gone, and starts the switching helper if any action is queued.
    pub fn reconcile(&'static self) {
        let (mut all, switcher) = (self.all.lock(), &background().switcher);
        if !switcher.is_open() {
            return all.clear();
        }
        for session in all.values_mut().filter(|it| it.phase != Phase::Ending) {
            let silence = session.heard_at.elapsed();
            if silence > FORGET_AFTER || session.pid != 0 && process::has_ended(session.pid) {
                session.end();
            } else if let (true, Phase::Recording, Some(subscriber)) =
                (silence > LAPSE_AFTER, &session.phase, session.subscriber)
            {
                session.action = Some(Action::Unsubscribe(subscriber));
            }
        }
        let is_switching = switcher.is_running();
        all.retain(|_, it| it.phase != Phase::Ending || it.subscriber.is_some() || is_switching);
        if all.values().any(|it| it.action.is_some())
            && switcher.start(&background().helpers, || while self.take_an_action().is_some() {})
                == Start::Refused
        {
            for session in all.values_mut().filter(|it| it.phase == Phase::Starting) {
                let reason = "it cannot start a thread; raise its limit on processes or memory";
                (session.phase, session.action) = (Phase::Failed(reason.into()), None);
            }
        }
    }

    /// The session's phase changes only once this thread has left Python. Returns `None` if the helper should
    /// end.
    fn take_an_action(&self) -> Option<()> {
        if self.all.lock().values().all(|it| it.action.is_none()) {
            return None;
        }
        let (client, action, outcome, now) = background().switcher.in_python(|py| {
            // The action is chosen only now, since a client may have left during the wait for the GIL.
            let (client, action) =
                self.all.lock().iter_mut().find_map(|(&id, it)| Some((id, it.action.take()?)))?;
            let outcome = action.carry_out(py).map_err(|error| error.0.value(py).to_string());
            Some((client, action, outcome, Instant::now()))
        })??;
        let mut all = self.all.lock();
        let session = all.get_mut(&client)?;
        match (action, outcome) {
            (Action::Remove(_), _) => drop(all.remove(&client)),
            (_, outcome) if session.phase == Phase::Ending => {
                session.subscriber = outcome.unwrap_or(session.subscriber);
                session.end();
            }
            (_, Err(error)) => session.phase = Phase::Failed(error),
            (_, Ok(subscriber)) if session.phase == Phase::Starting => {
                session.subscriber = subscriber;
                (session.phase, session.window_began) = (Phase::Recording, now);
            }
            (_, Ok(subscriber)) => {
                session.subscriber = subscriber;
                (session.phase, session.action, session.lapsed_at) =
                    (Phase::Lapsed, None, Some(now));
            }
        }
        Some(())
    }
}

fn subscribe(py: Python<'_>, wishes: remote::Wishes) -> Fallible<SubscriberId> {
    if wishes.is_light && cfg!(not(Py_3_12)) {
        return Err(Error::Usage("light mode needs Python 3.12 or later".into()).into());
    }
    let find_waits = || {
        let process = Process::own().ok()?;
        let wait = |(inner, id)| Some((inner, Wait::of(&process, id)?));
        Some(process.threads().into_iter().filter_map(wait).collect())
    };
    let subscriber = remote::subscribe(py, wishes, || {
        descriptors::with_own_table(find_waits).unwrap_or_default()
    })?;
    // What was recorded before every thread had been taken over would be uneven.
    remote::discard_so_far(py, subscriber);
    crate::pacing::follow(py)?;
    Ok(subscriber)
}
