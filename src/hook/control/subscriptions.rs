//! The one owner of whether recording is on.
//!
//! Each subscriber holds a subscription while it records, and has an account of its own. Recording is on
//! while there is a subscription or an open `capture()` block, and does all that the subscriptions ask for
//! between them. `start()`, `run`, `@profile` and the middleware act for one subscriber, the program.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_model::SessionId;
use yrs_recorder::ledger::SubscriberId;
use yrs_recorder::{Subscriptions, next_serial};

use super::{calibration, health, lifecycle};
use crate::hook::cpython::{Fallible, State, support, usage};
use crate::hook::state::budget::Terms;
use crate::hook::state::{Block, Store, engine, may_have_budget, new_session};
use crate::hook::tables::{Options, PROGRAM, SubscriberKind, Subscription};

/// The serial number of the program's latest `stop()`.
static STOPPED_AT: AtomicU64 = AtomicU64::new(0);

/// Whether the program sees the profiler as running. Its `stop()` ends no open capture, but hides it from the
/// program.
pub fn is_running() -> bool {
    let (settings, stopped_at) = (engine().settings(), STOPPED_AT.load(Relaxed));
    settings.subscription_of(PROGRAM).is_some()
        || engine().blocks.lock().keys().next_back().is_some_and(|&newest| newest > stopped_at)
}

/// The program's session id. While it sees others record, that is the session that their work is in.
pub fn session_id() -> Option<SessionId> {
    let (store, is_running) = (engine().store()?, is_running());
    let ledger = store.ledger();
    let session =
        ledger.session(Some(PROGRAM)).or_else(|| ledger.session(None).filter(|_| is_running));
    session.map(|session| session.id)
}

/// Changes the list of subscriptions, oldest first, and brings recording into line with it.
pub(super) fn change(
    py: Python<'_>,
    change: impl FnOnce(&mut Vec<Subscription>) -> Fallible<()>,
) -> Fallible<()> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let (state, before) = (State::of(py), engine().settings());
    let mut subscriptions = before.subscriptions.clone();
    change(&mut subscriptions)?;
    if subscriptions.len() > Subscriptions::MOST {
        return Err(usage(format!("more than {} users are recording", Subscriptions::MOST)));
    }
    let extents: Vec<_> = engine().blocks.lock().values().map(|block| block.extent).collect();
    let for_blocks =
        || (!extents.is_empty()).then(|| before.options().cloned().unwrap_or_default());
    let options = (Options::covering(&subscriptions, before.running.as_deref()).map(Arc::new))
        .or_else(for_blocks)
        .map(|options| extents.iter().copied().fold(options, Options::widened));
    let had_accounts = subscribers();
    let terms = Terms::of(&subscriptions, !extents.is_empty());
    let terms_before =
        Terms::of(&before.subscriptions, !extents.is_empty() && before.running.is_some());
    lifecycle::apply(state, subscriptions, options, terms).or_else(|error| {
        engine().budget().inspect(|it| _ = it.controller().give_up_unless_hooked());
        lifecycle::apply(
            state,
            before.subscriptions.clone(),
            before.options().cloned(),
            terms_before,
        )?;
        let mut opened = subscribers().into_iter().filter(|it| !had_accounts.contains(it));
        opened.try_for_each(|subscriber| discard(py, subscriber)).and(Err(error))
    })
}

/// The subscribers that have an account.
fn subscribers() -> Vec<SubscriberId> {
    engine().store().map_or_else(Vec::new, |store| store.ledger().subscribers().collect())
}

/// As [`change`], where that may begin a session.
pub(super) fn begin(
    py: Python<'_>,
    options: &Options,
    add: impl FnOnce(&mut Vec<Subscription>) -> Fallible<()>,
) -> Fallible<()> {
    // These run Python code, and so signal handlers, which must not get between a check and a change.
    calibration::set_price(State::of(py), options)?;
    let process = support::describe_process(py)?;
    change(py, |subscriptions| {
        engine().set_process(process);
        // A request to record means that start-up is over, even if no event has shown that.
        set_before_program(false);
        add(subscriptions)
    })
}

/// A subscriber that was the last to record takes up its subscription again, and so its partitions.
pub(super) fn new_subscription(
    subscriber: SubscriberId,
    options: Options,
    kind: SubscriberKind,
) -> Subscription {
    let earlier = engine().store().and_then(|store| store.ledger().subscription_of(subscriber));
    let id = earlier.unwrap_or_else(next_serial);
    Subscription { subscriber, id, options: Arc::new(options), kind }
}

/// The program's `start()`. If it has inherited a subscription, it now makes that its own.
pub fn start(py: Python<'_>, options: Options) -> Fallible<()> {
    begin(py, &options.clone(), |subscriptions| {
        match subscriptions.iter_mut().find(|subscription| subscription.subscriber == PROGRAM) {
            None => subscriptions.push(new_subscription(PROGRAM, options, SubscriberKind::Plain)),
            Some(subscription) if matches!(subscription.kind, SubscriberKind::Inherited { .. }) => {
                subscription.kind = SubscriberKind::Plain;
                if options.singles_out_code() {
                    subscription.options = Arc::new(options);
                } else if subscription.options.is_light && !options.is_light {
                    Arc::make_mut(&mut subscription.options).is_light = false;
                }
            }
            Some(_) if options.singles_out_code() => {
                let message =
                    "already running; call stop() before choosing probes_only, lines or instances";
                return Err(usage(message));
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

/// Starts recording for a new subscriber. A program that has no session finds the profiler running too.
pub fn acquire(py: Python<'_>, options: Options, kind: SubscriberKind) -> Fallible<SubscriberId> {
    let subscriber = next_serial();
    begin(py, &options.clone(), |subscriptions| {
        let inherited_kind = SubscriberKind::Inherited { from: subscriber };
        let inherited = new_subscription(PROGRAM, options.without_targets(), inherited_kind);
        // The program's own `start()` must be exact from its first call on.
        let inherits = !subscribers().contains(&PROGRAM) && options.budget.is_none();
        subscriptions.push(new_subscription(subscriber, options, kind));
        subscriptions.extend(inherits.then_some(inherited));
        Ok(())
    })?;
    Ok(subscriber)
}

/// As [`acquire`], for `yrs run`.
pub fn acquire_for_command(
    py: Python<'_>,
    options: Options,
    before_program: bool,
) -> Fallible<SubscriberId> {
    // A burst would not see the program begin.
    let before_program = before_program && options.budget.is_none();
    let subscriber = acquire(py, options, SubscriberKind::Command)?;
    set_before_program(before_program);
    Ok(subscriber)
}

fn set_before_program(before_program: bool) {
    if let Some(store) = engine().store() {
        store.tables.before_program.store(before_program, Relaxed);
    }
}

/// Stops recording for a subscriber, whose account stays.
pub fn release(py: Python<'_>, subscriber: SubscriberId) -> Fallible<()> {
    let (mut ended, inherited) = (Vec::new(), SubscriberKind::Inherited { from: subscriber });
    change(py, |subscriptions| {
        let ends = |it: &mut Subscription| it.subscriber == subscriber || it.kind == inherited;
        ended.extend(subscriptions.extract_if(.., ends));
        Ok(())
    })?;
    if ended.iter().any(|it| it.kind == inherited) {
        forget_inherited(py);
    }
    // `yrs run` releases its subscription only in a forked child, in a hook where no Python code may run.
    let should_warn =
        !ended.is_empty() && ended.iter().all(|it| it.kind != SubscriberKind::Command);
    if let Some(store) = engine().store().filter(|_| should_warn) {
        health::check(State::of(py), &store, true);
    }
    Ok(())
}

/// Stops recording for a subscriber, and throws its work away. A second call does nothing.
pub fn close(py: Python<'_>, subscriber: SubscriberId) -> Fallible<()> {
    match subscribers().contains(&subscriber) {
        true => release(py, subscriber).and_then(|()| discard(py, subscriber)),
        false => Ok(()),
    }
}

/// Throws a subscriber's work away. If it is recording, it goes on with an empty account.
pub fn discard(py: Python<'_>, subscriber: SubscriberId) -> Fallible<()> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let Some(store) = engine().store() else { return Ok(()) };
    let is_alone = store.ledger().subscribers().all(|it| it == subscriber);
    // A new store would know nothing of the calls that are open in a capture.
    let may_restart = subscriber == PROGRAM && engine().shares.is_empty();
    if is_alone && (may_restart || !engine().is_recording()) {
        return lifecycle::discard_store(py, &store);
    }
    if subscriber == PROGRAM {
        let session = new_session(&engine().process());
        store.ledger().set_session(session);
    }
    store.close_account(py, subscriber)?;
    change(py, |subscriptions| {
        // Under a new id, the calls that are open now are not the subscriber's.
        let renewed = subscriptions.extract_if(.., |it| it.subscriber == subscriber).next();
        subscriptions.extend(renewed.map(|it| Subscription { id: next_serial(), ..it }));
        Ok(())
    })
}

/// Closes the account that the program inherited and nobody will read. Unlike [`discard`], this leaves the
/// work in the recorders, since it is also the other subscriber's.
fn forget_inherited(py: Python<'_>) {
    let _control = engine().control(py);
    let has_stopped = engine().settings().subscription_of(PROGRAM).is_none();
    if has_stopped && let Some(store) = engine().store() {
        store.ledger().close(PROGRAM);
    }
}

/// Keeps recording on for a `capture()` block. It sees as much as the program does, or else all.
pub fn hold_for_block(py: Python<'_>, capture: u64) -> Fallible<()> {
    let Some(control) = engine().control(py) else { return Ok(()) };
    let settings = engine().settings();
    let extent =
        settings.subscription_of(PROGRAM).map(|it| it.options.extent()).unwrap_or_default();
    let block = Block { extent, opened_by: std::thread::current().id() };
    engine().blocks.lock().insert(capture, block);
    let is_on = settings.running.as_ref().is_some_and(|running| running.extent().includes(extent));
    if is_on && !may_have_budget() {
        return Ok(());
    }
    drop(control);
    begin(py, &Options::default(), |_| Ok(()))
        .inspect_err(|_| _ = engine().blocks.lock().remove(&capture))
}

pub fn let_go_for_block(py: Python<'_>, capture: u64) -> Fallible<()> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let (ended, settings) = (engine().blocks.lock().remove(&capture), engine().settings());
    let covers =
        |extent| settings.subscriptions.iter().any(|it| it.options.extent().includes(extent));
    let changes_nothing = match settings.subscriptions.is_empty() {
        true => !engine().blocks.lock().is_empty(),
        false => ended.is_none_or(|block| covers(block.extent)),
    };
    if changes_nothing && !may_have_budget() {
        return Ok(());
    }
    change(py, |_| Ok(()))?;
    // A store that was made only for captures goes with the last of them.
    let is_unused =
        |it: &Store| !engine().is_recording() && it.ledger().subscribers().next().is_none();
    let store = engine().store().filter(|it| is_unused(it));
    store.map_or(Ok(()), |store| lifecycle::discard_store(py, &store))
}
