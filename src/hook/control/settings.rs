//! The settings that all subscribers share.

use pyo3::prelude::*;
use yrs_model::{Clock, Error};

use crate::hook::attribution::UNNAMED_STACK;
use crate::hook::cpython::{State, greenlet};
use crate::hook::state::engine;
use crate::hook::tables::{Callbacks, Options, PROGRAM, Settings, SubscriberKind};

/// Keeps `options` to the calling thread, or to the calling greenlet.
pub fn restrict(py: Python<'_>, options: &mut Options, to_thread: bool, to_greenlet: bool) {
    let to_greenlet = to_greenlet && engine().settings().greenlet_backend;
    let greenlet = to_greenlet.then(|| greenlet::current(py)).flatten();
    options.only_greenlet = greenlet.map(|greenlet| greenlet.as_ptr() as usize);
    let settings = engine().settings();
    let ask = || settings.callbacks.ask_context_id(State::of(py));
    options.only_custom = (to_thread && !settings.greenlet_backend).then(ask).flatten();
    options.only_thread = (to_thread || to_greenlet).then(|| State::of(py).id());
}

/// Under `yrs run`, or with a remote subscriber alone, the program cannot know that there are stats, so it may
/// change anything.
fn refuse_if_in_use(settings: &Settings, what: &str) -> Result<(), Error> {
    let is_in_use =
        engine().store().is_some_and(|it| it.ledger().subscribers().any(|it| it == PROGRAM))
            || settings.has_subscriber(SubscriberKind::Plain)
            || !engine().blocks.lock().is_empty();
    if !is_in_use || settings.has_subscriber(SubscriberKind::Command) {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "the {what} cannot change while running or while stats exist; call stop() and clear_stats() first"
    )))
}

pub fn set_clock(py: Python<'_>, clock: Clock) -> Result<(), Error> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let settings = engine().settings();
    if settings.clock != clock {
        refuse_if_in_use(&settings, "clock type")?;
        engine().change(py, |settings| settings.clock = clock);
    }
    Ok(())
}

/// Also removes both context callbacks.
pub fn set_backend(py: Python<'_>, greenlets: bool) -> Result<(), Error> {
    let Some(_control) = engine().control(py) else { return Ok(()) };
    let settings = engine().settings();
    let changes = settings.greenlet_backend != greenlets;
    if changes {
        refuse_if_in_use(&settings, "context backend")?;
    }
    engine().change(py, |settings| {
        settings.greenlet_backend = greenlets;
        (settings.callbacks.context_id, settings.callbacks.context_name) = (None, None);
    });
    // Each backend has its own ids for stacks.
    if let Some(store) = engine().store().filter(|_| changes) {
        store.for_each_recorder(py, |_, recorder, now| {
            recorder.discard_parked_stacks(now);
            *recorder.stack_id() = UNNAMED_STACK;
        });
    }
    Ok(())
}

pub fn set_callbacks(py: Python<'_>, change: impl FnOnce(&mut Callbacks)) {
    if let Some(_control) = engine().control(py) {
        engine().change(py, |settings| change(&mut settings.callbacks));
    }
}
