//! Tells the recorder of operations, by the rules in the table of libraries.

mod callers;
mod values;

use std::borrow::Cow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_model::operations::{BUILT_IN_KINDS, DNS, HTTP, PROCESS, REDIS, SQL, names, sql};
use yrs_model::{DriverCall, Function, FunctionId, Protocol};
use yrs_recorder::work::LogicalPathRef;
use yrs_recorder::{NewOperation, Until};
use yrs_system::clock::WallClock;

use super::wakeups::{with_recorder, with_recording};
use crate::hook::attribution::{Active, refresh};
use crate::hook::cpython::intercept::Call;
use crate::hook::cpython::lookups::{Object, find, items};
use crate::hook::cpython::objects::is_true;
use crate::hook::cpython::{Frame, State};
use crate::hook::state::may_be_running;

pub static ARE_WANTED: AtomicBool = AtomicBool::new(false);

/// The frame is the recorder's innermost call.
pub fn follow_frame(
    state: State<'_>,
    active: &Active,
    rule: &DriverCall,
    frame: Frame<'_>,
) -> Option<()> {
    active.options.records_operations().then_some(())?;
    follow(state, rule, &|name| frame.variable(name), Until::Return)
}

/// Makes a call of a compiled method, as an operation.
pub fn follow_compiled(state: State<'_>, rule: &DriverCall, call: &Call<'_>) -> Option<()> {
    ARE_WANTED.load(Relaxed).then_some(())?;
    let is_caller = |package| state.frame().is_some_and(|it| it.is_in_module(package));
    if rule.unless_called_by.is_some_and(is_caller) {
        // The result may have the address of a cursor that has been freed.
        let result = call.proceed()?.as_ptr().addr();
        return with_recording(state, |it| it.recorder().sums.shared().operations.forget(result));
    }
    let argument = |name: &str| match name {
        "self" => call.receiver_object(),
        "0" => call.argument(0, ""),
        "result" => None,
        _ => call.argument(usize::MAX, name),
    };
    let number = std::ptr::from_ref(call).addr();
    follow(state, rule, &argument, Until::Told(number))?;
    let end = |object| {
        with_recorder(state, |recorder, now| recorder.tasks().end_operation(number, object, now))?
    };
    match call.proceed() {
        Some(result) => end(if rule.object == ["result"] { result.as_ptr().addr() } else { 0 }),
        None => call.with_exception_aside(|| end(0)),
    }
}

/// `None` unless a stretch of an operation has begun.
fn follow<'py>(
    state: State<'py>,
    rule: &DriverCall,
    argument: &impl Fn(&str) -> Option<Object<'py>>,
    until: Until,
) -> Option<()> {
    let began = WallClock::get().now();
    let object = find(rule.object, argument).map_or(0, |it| it.as_ptr().addr());
    let place = with_recording(state, |recording| {
        let mut tasks = recording.recorder().tasks();
        let place = tasks.innermost_path();
        if place.is_in_operation {
            tasks.link_to_operation(object);
            return None;
        }
        if rule.protocol.is_some() {
            recording.recorder().sums.shared().operations.forget(object);
        }
        Some(place)
    })??;
    let Some(protocol) = rule.protocol else {
        return with_recorder(state, |recorder, now| {
            recorder.tasks().continue_operation(object, until, now).then_some(())
        })?;
    };
    let active = refresh(state, false)?;
    let function = identify(&active, protocol, rule, argument)?;
    let new = at_place(state, &active, function, matches!(protocol, Protocol::Sql(_)), place);
    active.record(state, |recording| {
        recording.clocked.charge_since(began);
        let (recorder, now) = recording.now();
        recorder.tasks().begin_operation(new, object, until, now.wall);
        recording.clocked.charge_since(now.wall);
    })
}

fn at_place(
    state: State<'_>,
    active: &Active,
    function: FunctionId,
    is_query: bool,
    place: LogicalPathRef,
) -> NewOperation {
    let older_caller =
        (!place.has_named_owner).then(|| callers::users_function(state, active)).flatten();
    let template = place.is_in_template.then(|| callers::template(state, active)).flatten();
    NewOperation { function, is_query, older_caller, template }
}

/// `None` if the arguments are not as expected, or the call will not leave the process.
fn identify<'py>(
    active: &Active,
    protocol: Protocol,
    rule: &DriverCall,
    argument: &impl Fn(&str) -> Option<Object<'py>>,
) -> Option<FunctionId> {
    let subject = find(rule.text, argument)?;
    let (host, port) =
        (find(rule.host, argument), find(rule.port, argument).and_then(|it| values::port(&it)));
    let host = host.as_ref().and_then(values::location).unwrap_or_default();
    let peer = || names::peer(&host, port);
    let (catalog, known) = (&active.tables.catalog, &active.tables.operations);
    let named = |kind: &str, text: &str, peer: &str| {
        known.intern(catalog, (kind, text, peer), || Some(Function::operation(kind, text, peer)))
    };
    match protocol {
        Protocol::Sql(dialect) => {
            let text = values::statement(&subject)?;
            let start = &text[..text.floor_char_boundary(sql::MOST_BYTES + 4)];
            known.intern(catalog, (dialect, start, &host, port), || {
                let text = Some(sql::normalize(start, dialect)).filter(|it| !it.is_empty())?;
                Some(Function::operation(SQL, &text, &peer()))
            })
        }
        Protocol::Http(method) => {
            let (method, mut target) = (find(method, argument)?, values::location(&subject)?);
            if host.contains("://") && !target.contains("://") {
                // The host is a base URL, whose path comes before a relative one.
                let origin_ends = host.match_indices('/').nth(2).map_or(host.len(), |it| it.0);
                let base = if target.starts_with('/') { &host[..origin_ends] } else { &host };
                target = Cow::from(format!("{base}{target}"));
            }
            let (text, peer) = names::http(&values::plain_text(&method)?, &target, &host, port);
            named(HTTP, &text, &peer)
        }
        Protocol::Redis => named(REDIS, &names::command(&values::plain_text(&subject)?), &peer()),
        Protocol::RedisPipeline => {
            items(&subject)?.next().and_then(|_| named(REDIS, "PIPELINE", &peer()))
        }
        Protocol::Process(shell) if !find(shell, argument).is_some_and(|it| is_true(&it)) => {
            named(PROCESS, &names::program(&values::location(&subject)?), "")
        }
        Protocol::Process(_) | Protocol::Shell => {
            named(PROCESS, if cfg!(windows) { "cmd" } else { "sh" }, "")
        }
        Protocol::Dns => named(DNS, &names::looked_up(&values::plain_text(&subject)?)?, ""),
    }
}

fn listening(py: Python<'_>) -> Option<State<'_>> {
    (may_be_running() && ARE_WANTED.load(Relaxed))
        .then(|| State::of(py))
        .filter(|it| !it.is_in_callback())
}

/// The program begins an operation of its own, and will end it by `number`.
pub fn begin_users(py: Python<'_>, kind: &str, text: &str, number: usize) -> Option<()> {
    let state = listening(py)?;
    let (active, place) = (
        refresh(state, false)?,
        with_recording(state, |it| it.recorder().tasks().innermost_path())?,
    );
    if place.is_in_operation && BUILT_IN_KINDS.contains(&kind) {
        return None;
    }
    let describe = || Some(Function::operation(kind, text, ""));
    let function =
        active.tables.operations.intern(&active.tables.catalog, (kind, text, ""), describe)?;
    let new = at_place(state, &active, function, kind == SQL, place);
    active.record_now(state, |recorder, now| {
        recorder.tasks().begin_operation(new, 0, Until::Told(number), now)
    })
}

pub fn end_users(py: Python<'_>, number: usize) -> Option<()> {
    with_recorder(listening(py)?, |recorder, now| recorder.tasks().end_operation(number, 0, now))?
}
