//! The events that need only be buffered, which are nearly all. Each function gives `false` for any other, which
//! must then go to [`calls`](super::calls). They make no calls, so they have few registers to save.

use pyo3::prelude::*;
use yrs_recorder::{Activation, Event, EventKind};
use yrs_system::{cold_false, cold_path};

use crate::hook::attribution::{TaskSwitch, if_steady_without_calls};
use crate::hook::cpython::State;
use crate::hook::state::Recording;
use crate::hook::tables::{CodeInfo, Traits};

/// The interpreter's first arguments to a callback, of which the first is the code.
type Arguments<'a, const N: usize> = [Borrowed<'a, 'a, PyAny>; N];

#[inline(always)]
fn if_known(
    state: State<'_>,
    code: &Bound<'_, PyAny>,
    switch: TaskSwitch,
    record: impl FnOnce(&mut Recording, CodeInfo, Activation) -> bool,
) -> bool {
    let code = code.as_ptr().addr();
    if_steady_without_calls(
        state,
        switch,
        #[inline(always)]
        |recording| match recording.cached_code(code) {
            Some(info) => record(recording, info, state.activation(code)),
            None => cold_false(),
        },
    )
}

#[inline(always)]
pub fn start(state: State<'_>, [code]: &Arguments<'_, 1>) -> bool {
    if_known(
        state,
        code,
        TaskSwitch::Rare,
        #[inline(always)]
        |Recording { clocked, frame_owner, .. }, info, at| {
            let (function, traits) = (info.function(), info.traits().without(Traits::ON_TRIAL));
            if traits.is_ordinary() {
                return clocked.try_record(Event { kind: EventKind::Call, function, at });
            }
            cold_path();
            if !traits.is_ordinary_resumable() {
                return false;
            }
            frame_owner.take(at.frame);
            clocked.try_record(Event {
                kind: EventKind::start(traits.has(Traits::AWAITS)),
                function,
                at,
            })
        },
    )
}

#[inline(always)]
pub fn resume(state: State<'_>, [code]: &Arguments<'_, 1>) -> bool {
    if_known(
        state,
        code,
        TaskSwitch::Common,
        #[inline(always)]
        |Recording { clocked, frame_owner, .. }, info, at| {
            let (function, traits) =
                (info.function(), info.traits().once_begun().without(Traits::ON_TRIAL));
            if !traits.is_ordinary_resumable() || !frame_owner.owns(at.frame) {
                return false;
            }
            let event = Event { kind: EventKind::resume(traits.has(Traits::AWAITS)), function, at };
            match traits.is_ordinary_coroutine() {
                true => clocked.try_resume_coroutine(event, state.calling_frame_address()),
                false => clocked.try_record(event),
            }
        },
    )
}

/// A frame returns.
#[inline(always)]
pub fn exit(state: State<'_>, [code]: &Arguments<'_, 1>) -> bool {
    let code = code.as_ptr().addr();
    if_steady_without_calls(
        state,
        TaskSwitch::Common,
        #[inline(always)]
        |it| it.clocked.try_record(Event::of(EventKind::Exit, state.activation(code))),
    )
}

/// As [`exit`], for light mode and for finding requests.
#[inline(always)]
pub fn exit_if_kept(state: State<'_>, [code]: &Arguments<'_, 1>) -> bool {
    if_known(
        state,
        code,
        TaskSwitch::Common,
        #[inline(always)]
        |recording, info, at| {
            info.traits().is_kept() && recording.clocked.try_record(Event::of(EventKind::Exit, at))
        },
    )
}

/// A generator or coroutine suspends, handing out `value`.
#[inline(always)]
pub fn suspension(state: State<'_>, [code, _, value]: &Arguments<'_, 3>) -> bool {
    if_known(
        state,
        code,
        TaskSwitch::Rare,
        #[inline(always)]
        |Recording { clocked, .. }, info, at| {
            let traits = info.traits().once_begun();
            if !traits.is_ordinary_coroutine() {
                return traits.0 == Traits::RESUMABLE.0
                    && clocked.try_record(Event::of(EventKind::Yield, at));
            }
            // Each coroutine of a chain hands on the value that the first has handed out.
            let kind =
                if value.is_none() { Some(EventKind::AwaitTurn) } else { clocked.latest_await() };
            kind.is_some_and(|it| {
                clocked.try_await(Event::of(it, at), state.calling_frame_address())
            })
        },
    )
}
