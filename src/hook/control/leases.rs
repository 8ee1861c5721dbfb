//! The one owner of whether recording is on.
//!
//! Each user holds a lease while it records, and has an account of its own. Recording is on while
//! there is a lease or an open `capture()` block, and does all that the leases ask for between them.
//! `start()`, `run`, `@profile` and the middleware act for one user, the program.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_model::SessionId;
use yrs_model::error::Error;
use yrs_recorder::ledger::UserId;
use yrs_recorder::{Leases, next_serial};

use super::{health, lifecycle, rehearsal};
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::{State, support};
use crate::hook::state::{Block, engine, new_session};
use crate::hook::tables::{Lease, Options, PROGRAM, SubscriberKind};

/// The serial number of the program's latest `stop()`.
static STOPPED_AT: AtomicU64 = AtomicU64::new(0);

/// What the program is told. Its `stop()` ends no open capture, but hides it from the program.
pub fn is_running() -> bool {
    let (settings, stopped_at) = (engine().settings(), STOPPED_AT.load(Relaxed));
    settings.leases.iter().any(|lease| lease.user == PROGRAM)
        || engine().blocks.lock().keys().next_back().is_some_and(|&newest| newest > stopped_at)
}

/// The program's. While it sees others record, that is the session that their work is in.
pub fn session_id() -> Option<SessionId> {
    let (store, is_running) = (engine().store()?, is_running());
    let ledger = store.ledger();
    let session =
        ledger.session(Some(PROGRAM)).or_else(|| ledger.session(None).filter(|_| is_running));
    session.map(|session| session.id)
}

/// Changes the list of leases, oldest first, and brings recording into line with it.
pub(super) fn change(
    py: Python<'_>,
    change: impl FnOnce(&mut Vec<Lease>) -> Fallible<()>,
) -> Fallible<()> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let (state, before) = (State::of(py), engine().settings());
    let mut leases = before.leases.clone();
    change(&mut leases)?;
    if leases.len() > Leases::MOST {
        return Err(Error::Usage(format!("more than {} users are recording", Leases::MOST)).into());
    }
    let extents: Vec<_> = engine().blocks.lock().values().map(|block| block.extent).collect();
    let for_blocks = || (!extents.is_empty()).then(|| before.running.clone().unwrap_or_default());
    let options = (Options::covering(&leases, before.running.as_deref()).map(Arc::new))
        .or_else(for_blocks)
        .map(|options| extents.iter().copied().fold(options, Options::widened));
    let had_accounts = users();
    lifecycle::apply(state, leases, options).or_else(|error| {
        lifecycle::apply(state, before.leases.clone(), before.running.clone())?;
        let mut opened = users().into_iter().filter(|user| !had_accounts.contains(user));
        opened.try_for_each(|user| discard(py, user)).and(Err(error))
    })
}

/// Those who have an account.
fn users() -> Vec<UserId> {
    engine().store().map_or_else(Vec::new, |store| store.ledger().users().collect())
}

/// As [`change`], where that may begin a session.
pub(super) fn begin(
    py: Python<'_>,
    options: &Options,
    add: impl FnOnce(&mut Vec<Lease>) -> Fallible<()>,
) -> Fallible<()> {
    // These run Python code, and so signal handlers, which must not get between a check and a change.
    rehearsal::set_price(State::of(py), options)?;
    let process = support::describe_process(py)?;
    change(py, |leases| {
        engine().set_process(process);
        // Whoever asks for recording is the program, though probes alone have not seen it begin.
        engine().store().inspect(|store| store.tables.before_program.store(false, Relaxed));
        add(leases)
    })
}

/// A user that was the last to record takes up its lease again, and so its strands.
pub(super) fn new_lease(user: UserId, options: Options, kind: SubscriberKind) -> Lease {
    let earlier = engine().store().and_then(|store| store.ledger().lease_of(user));
    Lease { user, id: earlier.unwrap_or_else(next_serial), options: Arc::new(options), kind }
}

/// The program's `start()`. If it has inherited a lease, it now makes that its own.
pub fn start(py: Python<'_>, options: Options) -> Fallible<()> {
    begin(py, &options.clone(), |leases| {
        match leases.iter_mut().find(|lease| lease.user == PROGRAM) {
            None => leases.push(new_lease(PROGRAM, options, SubscriberKind::Plain)),
            Some(lease) if matches!(lease.kind, SubscriberKind::Inherited { .. }) => {
                lease.kind = SubscriberKind::Plain;
                if options.singles_out_code() {
                    lease.options = Arc::new(options);
                } else if lease.options.is_light && !options.is_light {
                    Arc::make_mut(&mut lease.options).is_light = false;
                }
            }
            Some(_) if options.singles_out_code() => {
                let message =
                    "already running; call stop() before choosing probes_only, lines or instances";
                return Err(Error::Usage(message.into()).into());
            }
            Some(_) => {}
        }
        Ok(())
    })
}

/// The program's `stop()`.
pub fn stop(py: Python<'_>) -> Fallible<()> {
    STOPPED_AT.store(next_serial(), Relaxed);
    release(py, PROGRAM)
}

/// Starts recording for a new user. A program that has no session finds the profiler running too.
pub fn acquire(py: Python<'_>, options: Options, kind: SubscriberKind) -> Fallible<UserId> {
    let user = next_serial();
    begin(py, &options.clone(), |leases| {
        let inherited =
            new_lease(PROGRAM, options.without_targets(), SubscriberKind::Inherited { from: user });
        let has_session = users().contains(&PROGRAM);
        leases.push(new_lease(user, options, kind));
        leases.extend((!has_session).then_some(inherited));
        Ok(())
    })?;
    Ok(user)
}

/// As [`acquire`], for `yrs run`.
pub fn acquire_for_command(
    py: Python<'_>,
    options: Options,
    before_program: bool,
) -> Fallible<UserId> {
    let user = acquire(py, options, SubscriberKind::Command)?;
    engine().store().inspect(|store| store.tables.before_program.store(before_program, Relaxed));
    Ok(user)
}

/// Stops recording for a user, whose account stays.
pub fn release(py: Python<'_>, user: UserId) -> Fallible<()> {
    let mut ended = Vec::new();
    change(py, |leases| {
        let ends = |it: &mut Lease| {
            it.user == user || matches!(it.kind, SubscriberKind::Inherited { from } if from == user)
        };
        ended.extend(leases.extract_if(.., ends));
        Ok(())
    })?;
    if ended.iter().any(|lease| lease.kind == (SubscriberKind::Inherited { from: user })) {
        forget_inherited(py);
    }
    // The command lets go only in a forked child, in a hook where no Python code may run.
    let is_heard =
        !ended.is_empty() && ended.iter().all(|lease| lease.kind != SubscriberKind::Command);
    if let Some(store) = engine().store().filter(|_| is_heard) {
        health::check(State::of(py), &store, true);
    }
    Ok(())
}

/// Stops recording for a user, and throws its work away. A second call does nothing.
pub fn close(py: Python<'_>, user: UserId) -> Fallible<()> {
    match users().contains(&user) {
        true => release(py, user).and_then(|()| discard(py, user)),
        false => Ok(()),
    }
}

/// Throws a user's work away. If it is recording, it goes on with an empty account.
pub fn discard(py: Python<'_>, user: UserId) -> Fallible<()> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let Some(store) = engine().store() else { return Ok(()) };
    let is_alone = store.ledger().users().all(|it| it == user);
    // A new store would know nothing of the calls that are open in a capture.
    let may_restart = user == PROGRAM && engine().shares.is_empty();
    if is_alone && (may_restart || engine().settings().running.is_none()) {
        return lifecycle::discard_store(py, &store);
    }
    if user == PROGRAM {
        let session = new_session(&engine().process());
        store.ledger().set_session(session);
    }
    store.close_account(py, user)?;
    change(py, |leases| {
        // Under a new id, the calls that are open now are not the user's.
        let renewed = leases.extract_if(.., |lease| lease.user == user).next();
        leases.extend(renewed.map(|lease| Lease { id: next_serial(), ..lease }));
        Ok(())
    })
}

/// Nobody will read the account that the program never asked for. Unlike [`discard`], this leaves
/// the work in the recorders, since it is also the other user's.
fn forget_inherited(py: Python<'_>) {
    let _control = engine().control(py);
    if engine().settings().leases.iter().all(|lease| lease.user != PROGRAM) {
        engine().store().inspect(|store| drop(store.ledger().close(PROGRAM)));
    }
}

/// Keeps recording on for a `capture()` block. It sees as much as the program does, or else all.
pub fn hold_for_block(py: Python<'_>, capture: u64) -> Fallible<()> {
    let Some(control) = engine().control(py) else { return Ok(()) };
    let settings = engine().settings();
    let programs = settings.leases.iter().find(|lease| lease.user == PROGRAM);
    let extent = programs.map(|lease| lease.options.extent()).unwrap_or_default();
    let block = Block { extent, opened_by: std::thread::current().id() };
    engine().blocks.lock().insert(capture, block);
    if settings.running.as_ref().is_some_and(|running| running.extent().includes(extent)) {
        return Ok(());
    }
    drop(control);
    begin(py, &Options::default(), |_| Ok(()))
        .inspect_err(|_| _ = engine().blocks.lock().remove(&capture))
}

pub fn let_go_for_block(py: Python<'_>, capture: u64) -> Fallible<()> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let (ended, settings) = (engine().blocks.lock().remove(&capture), engine().settings());
    let changes_nothing = match settings.leases.is_empty() {
        true => !engine().blocks.lock().is_empty(),
        false => ended.is_none_or(|block| {
            settings.leases.iter().any(|lease| lease.options.extent().includes(block.extent))
        }),
    };
    if changes_nothing {
        return Ok(());
    }
    change(py, |_| Ok(()))?;
    // A store that was made only for captures goes with the last of them.
    let store = engine().store().filter(|store| {
        engine().settings().running.is_none() && store.ledger().users().next().is_none()
    });
    store.map_or(Ok(()), |store| lifecycle::discard_store(py, &store))
}
