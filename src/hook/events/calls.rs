//! Python frames that start, resume, suspend and end, and the lines that they reach. `fast` has shortcuts for most.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;
use pyo3::prelude::*;
use rustc_hash::FxHashSet;
use yrs_model::Trigger;
use yrs_recorder::{Activation, AwaitKind, Callee, Entry, Event, EventKind, Progress};
use yrs_system::clock::{Stamp, WallClock};
use yrs_system::cold_path;

use super::{compiled, learning, methods, muting, operations, requests, spawns, wakeups};
use crate::hook::attribution::threads::end_if_dying;
use crate::hook::attribution::{Active, if_steady, instances, names, refresh};
use crate::hook::cpython::{Frame, State};
use crate::hook::state::{Problem, Recording};
use crate::hook::tables::{CodeInfo, Traits};

/// A frame starts or resumes. `how` is asked only about generators and coroutines. Returns whether the
/// code is the program's and is not being recorded.
#[inline(always)]
pub fn entry(state: State<'_>, object: Borrowed<'_, '_, PyAny>, how: impl Fn() -> Entry) -> bool {
    let code = object.as_ptr() as usize;
    let done = if_steady(
        state,
        #[inline(always)]
        |recording| {
            let (info, activation) = (recording.code(code)?, state.activation(code));
            if info.traits().is_ordinary() {
                recording.enter(info.function().into(), activation);
                return Some(false);
            }
            if info.traits().is_ordinary_resumable() {
                let awaits = info.traits().has(Traits::AWAITS);
                return recording
                    .step(info.function().into(), activation, awaits, how())
                    .then_some(false);
            }
            cold_path();
            unusual_entry(recording, info, activation, how()).map(|()| info.is_hidden_user_code())
        },
    );
    done.unwrap_or_else(|| {
        slow_entry(state, object, how()).is_some_and(CodeInfo::is_hidden_user_code)
    })
}

#[inline(never)]
fn unusual_entry(
    recording: &mut Recording,
    info: CodeInfo,
    at: Activation,
    how: Entry,
) -> Option<()> {
    let traits = if how == Entry::First { info.traits() } else { info.traits().once_begun() };
    if traits.has(Traits::NEEDS_ATTENTION) {
        return None;
    }
    let skip = traits.has(Traits::HIDDEN);
    if skip && how == Entry::Thrown {
        // On 3.11 a coroutine may now resume without an event, which is looked for among the applied suspensions.
        recording.recorder();
    }
    (skip || begin(recording, info.function().into(), traits, at, how)).then_some(())
}

/// Gives `false` for a resumed call that this thread has not seen.
#[inline(always)]
fn begin(
    recording: &mut Recording,
    callee: Callee,
    traits: Traits,
    at: Activation,
    how: Entry,
) -> bool {
    if traits.has(Traits::RESUMABLE) {
        return recording.step(callee, at, traits.has(Traits::AWAITS), how);
    }
    recording.enter(callee, at);
    true
}

/// Gives what is known of the code, if it is hidden.
#[cold]
#[inline(never)]
fn slow_entry(state: State<'_>, code: Borrowed<'_, '_, PyAny>, how: Entry) -> Option<CodeInfo> {
    let Some(frame) = state.frame().filter(|frame| frame.code() == code.as_ptr() as usize) else {
        compiled::entry(state, &code);
        return None;
    };
    if muting::entry(state, frame.activation()).is_some()
        || spawns::follow_steadily(state, frame).is_some()
    {
        return None;
    }
    let began = WallClock::get().now();
    // Learning about the code can run Python, during which another thread may discard the store.
    for _attempt in 0..3 {
        let active = refresh(state, true)?;
        let is_new = active.tables.codes.get(frame.code()).is_none();
        let info = learning::of_frame(state, &active, frame)?;
        if is_new && active.options.sees_every_call() {
            methods::intercept_imported(state.py);
        }
        let (traits, activation) = (info.traits(), frame.activation());
        let is_watched = traits.has(Traits::WATCHED) && how == Entry::First;
        let trigger = is_watched.then(|| active.tables.spawns.trigger(info.function())).flatten();
        if is_watched {
            follow_before_entry(state, &active, trigger, frame);
        }
        let has_no_caller = state.frames().nth(1).is_none();
        if has_no_caller {
            active.thread.lock(state.py).before_greenlet_root = None;
        }
        if traits.has(Traits::MUTES) {
            let mut live = active.thread.lock(state.py);
            live.set_steady_at(None);
            if !active.has_lost_hook(&live)
                && let Some(recording) = live.listening()
            {
                *recording.recorder().muted_by() = Some(activation);
            }
            return None;
        }
        if traits.has(Traits::HIDDEN) {
            end_if_dying(state, &active);
            return Some(info);
        }
        if !traits.has(Traits::RESUMABLE) && has_no_caller {
            spawns::follow_greenlet(state, &active, info.function());
        }
        let function = info.function();
        let site = || instances::site(state, &active, function, &frame.first_argument()?);
        let site = traits.has(Traits::BY_INSTANCE).then(site).flatten().unwrap_or(function);
        let callee = Callee { site, ..function.into() };
        if active.has_lost_hook(&active.thread.lock(state.py)) {
            break;
        }
        active.record(state, |recording| recording.clocked.charge_since(began));
        if begin_anywhere(state, &active, callee, traits, activation, how) {
            trigger.and_then(|it| follow_after_entry(state, &active, it, frame));
            break;
        }
        if !active.tables.are_discarded.load(Relaxed) {
            break;
        }
    }
    None
}

/// A trigger is called, or a method of `threading.Thread` that gives away the thread's name.
fn follow_before_entry(
    state: State<'_>,
    active: &Active,
    trigger: Option<Trigger>,
    frame: Frame<'_>,
) -> Option<()> {
    if let Some(trigger) = trigger {
        return spawns::follow(state, active, trigger, frame);
    }
    let thread = frame.first_argument()?;
    match frame.argument(1) {
        Some(name) => names::rename(active, &thread, &name),
        None => names::describe_from(state, active, &thread),
    }
}

/// An operation or a request lies inside its call.
fn follow_after_entry(
    state: State<'_>,
    active: &Active,
    trigger: Trigger,
    frame: Frame<'_>,
) -> Option<()> {
    match trigger {
        Trigger::Operation(call) => operations::follow_frame(state, active, call, frame),
        Trigger::Request(kind) if active.options.finds_requests => {
            requests::begin(state, kind, frame)
        }
        _ => None,
    }
}

/// Begins a call or a step, even if another thread ran the previous step. Says if it was recorded.
pub fn begin_anywhere(
    state: State<'_>,
    active: &Active,
    callee: Callee,
    traits: Traits,
    at: Activation,
    how: Entry,
) -> bool {
    // Another thread may have switched the code off since it was looked up.
    let is_off = |recording: &Recording| {
        active.options.is_light
            && recording.code(at.code).is_some_and(CodeInfo::is_hidden_user_code)
    };
    let begun =
        active.record(state, |it| (is_off(it) || begin(it, callee, traits, at, how), it.last().1));
    let Some((false, then)) = begun else { return begun.is_some() };
    // A generator that began while it was switched off is no new call.
    let has_been_off = || active.tables.call_statistics.has_been_off(callee.function);
    let unseen = || has_been_off().then(|| Progress::unknown(at.code, then.wall));
    let progress = active.store().and_then(|store| store.claim(state.py, at, then)).or_else(unseen);
    let adopt = |recording: &mut Recording| {
        if !is_off(recording) {
            recording.frame_owner.take(at.frame);
            let (recorder, now) = recording.now();
            recorder.adopt(callee, at, traits.has(Traits::AWAITS), progress, now);
        }
    };
    active.record(state, adopt).is_some()
}

/// A frame returns or unwinds.
#[inline(always)]
pub fn exit(state: State<'_>, activation: Activation) {
    let done = if_steady(
        state,
        #[inline(always)]
        |recording| {
            recording.clocked.record(Event::of(EventKind::Exit, activation));
            Some(())
        },
    );
    if done.is_none() {
        slow_end(state, activation, None, &|_| {});
    }
}

/// Call before the exit of a frame that unwinds. Only a coroutine's is counted, to tell retries from other awaits.
pub fn note_raise(state: State<'_>, activation: Activation) {
    if_steady(state, |recording| {
        let awaits = recording.code(activation.code)?.traits().has(Traits::AWAITS);
        awaits.then(|| recording.recorder().count_raise(activation))
    });
}

/// `watch` sees the recording once the clock has been read, with the call still open.
#[cfg(Py_3_12)]
#[inline(always)]
pub fn watched_exit(state: State<'_>, activation: Activation, watch: &impl Fn(&mut Recording)) {
    let exit = |recording: &mut Recording| {
        let now = recording.now().1;
        watch(recording);
        if !recording.recorder().exit_innermost(activation, now) {
            unusual_exit(recording, activation);
        }
        Some(())
    };
    if if_steady(state, exit).is_none() {
        slow_end(state, activation, None, watch);
    }
}

#[inline(never)]
fn unusual_exit(recording: &mut Recording, activation: Activation) {
    // Looking for a call that was never pushed would cost a walk down the whole stack.
    if !recording.code(activation.code).is_some_and(|info| info.traits().has(Traits::HIDDEN)) {
        let (recorder, now) = recording.last();
        recorder.exit(activation, now);
    }
}

/// A generator or coroutine suspends, handing out `value`.
#[inline(always)]
pub fn suspension(state: State<'_>, code: usize, value: &Bound<'_, PyAny>) {
    watched_suspension(state, state.activation(code), value, &|_| {});
}

/// Unless the event is only buffered, `watch` sees the recording once the clock has been read, with the step still open.
#[inline(always)]
pub fn watched_suspension(
    state: State<'_>,
    activation: Activation,
    value: &Bound<'_, PyAny>,
    watch: &impl Fn(&mut Recording),
) {
    if !value.is_none() {
        announce_if_new_await(state, activation.code, value);
    }
    let done = if_steady(
        state,
        #[inline(always)]
        |recording| {
            let traits = recording.code(activation.code)?.traits().once_begun();
            if traits.is_ordinary_resumable() {
                let kind = match traits.awaits_by_yielding(value).then(|| wakeups::awaited(value)) {
                    Some(AwaitKind::Turn) => EventKind::AwaitTurn,
                    Some(AwaitKind::Other) => EventKind::AwaitOther,
                    None => EventKind::Yield,
                };
                recording.clocked.record(Event::of(kind, activation));
                return Some(());
            }
            unusual_suspension(recording, (activation, traits), value, watch)
        },
    );
    if done.is_none() {
        slow_end(state, activation, Some(value), watch);
    }
}

#[inline(never)]
fn unusual_suspension(
    recording: &mut Recording,
    (at, traits): (Activation, Traits),
    value: &Bound<'_, PyAny>,
    watch: &impl Fn(&mut Recording),
) -> Option<()> {
    if !traits.has(Traits::RESUMABLE) {
        return None;
    }
    let now = (!traits.has(Traits::HIDDEN)).then(|| recording.now().1);
    watch(recording);
    if let Some(now) = now {
        let recorder = recording.recorder();
        let waiting = traits.awaits_by_yielding(value).then(|| wakeups::awaited(value));
        recorder.suspend(at, waiting, now);
    }
    Some(())
}

/// Each coroutine of a task hands on the value that the innermost has handed out, so only that one's counts.
#[inline(always)]
fn announce_if_new_await(state: State<'_>, code: usize, value: &Bound<'_, PyAny>) {
    let is_new = |recording: &mut Recording| {
        let awaits = recording.code(code)?.traits().awaits_by_yielding(value);
        Some(awaits && recording.clocked.latest_await().is_none())
    };
    let is_coroutine = || {
        state.frame().is_some_and(|it| it.has_flag(ffi::CO_COROUTINE | ffi::CO_ITERABLE_COROUTINE))
    };
    if if_steady(state, is_new).unwrap_or_else(is_coroutine)
        && wakeups::awaited(value) == AwaitKind::Other
    {
        wakeups::announce_await(state, value);
    }
}

/// Ends a call, or with a `yielded` value a step.
#[cold]
#[inline(never)]
fn slow_end(
    state: State<'_>,
    activation: Activation,
    yielded: Option<&Bound<'_, PyAny>>,
    watch: &dyn Fn(&mut Recording),
) {
    if muting::exit(state, activation).is_some() {
        return;
    }
    let began = WallClock::get().now();
    let Some(active) = refresh(state, false) else { return };
    // Compiled code has no frame, and its step is a whole call.
    let frame = state.frame().filter(|frame| frame.activation() == activation);
    let is_awaiting = yielded.zip(frame).map(|(value, frame)| {
        // The code has been forgotten since the step began if the options have changed.
        let info = learning::of_frame(state, &active, frame);
        info.is_some_and(|info| info.traits().awaits_by_yielding(value))
    });
    active.visit(state, |recording| {
        recording.clocked.charge_since(began);
        let now = recording.now().1;
        watch(recording);
        let recorder = recording.recorder();
        match (*recorder.muted_by(), is_awaiting) {
            (Some(muting), _) if muting == activation => *recorder.muted_by() = None,
            (Some(_), _) => {}
            (None, None) if recorder.exit_innermost(activation, now) => {}
            (None, None) => unusual_exit(recording, activation),
            (None, Some(is_awaiting)) => {
                let waiting = yielded.filter(|_| is_awaiting).map(wakeups::awaited);
                recorder.suspend(activation, waiting, now);
            }
        }
    });
    end_if_dying(state, &active);
}

/// Runs `record` on the calling thread's recording, if it is recording.
#[inline(always)]
pub fn record(state: State<'_>, before_call: bool, mut record: impl FnMut(&mut Recording)) {
    let done = if_steady(state, |recording| {
        record(recording);
        Some(())
    });
    if done.is_none() {
        record_slowly(state, before_call, &mut record);
    }
}

#[inline(never)]
fn record_slowly(state: State<'_>, before_call: bool, record: &mut dyn FnMut(&mut Recording)) {
    if let Some(active) = refresh(state, before_call) {
        active.record(state, record);
        end_if_dying(state, &active);
    }
}

#[inline(always)]
pub fn line(state: State<'_>, number: u32) {
    record(state, false, |recording| {
        let (recorder, now) = recording.now();
        recorder.line(state.frame_address(), number, now);
    });
}

/// The hook was off for a while: closes the calls that ended meanwhile. gevent clears the hook round each job
/// of its thread pool, which is too brief to be worth a warning.
pub fn after_lapse(state: State<'_>) {
    const NOTABLE: Stamp = Stamp::new(100_000_000, 1_000_000);
    let Some(active) = refresh(state, false) else { return };
    let running: FxHashSet<_> = state.frames().map(|frame| frame.activation()).collect();
    let has_lost_calls = active.visit(state, |recording| {
        let (before, (recorder, now)) = (recording.last().1, recording.now());
        let is_long = (now - before).wall > NOTABLE.wall || (now - before).cpu > NOTABLE.cpu;
        recorder.prune(|activation| running.contains(&activation), now) && is_long
    });
    if has_lost_calls == Some(true)
        && let Some(store) = active.store()
    {
        store.problems.note(Problem::HookDisplaced);
    }
}
