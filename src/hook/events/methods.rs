//! The compiled methods of futures, queues, locks, loops and database drivers, whose calls the interpreter does not report.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use pyo3::prelude::*;
use pyo3::types::PyBool;
use yrs_model::{LIBRARIES, MethodTrigger, Role};
use yrs_recorder::work::Woken;
use yrs_recorder::{Scheduling, WaitOn};

use super::{operations, wakeups};
use crate::hook::cpython::intercept::{self, Call, CompiledMethod, Interceptor};
use crate::hook::cpython::objects::{
    attribute, class_attribute, item, modules, or_none, own_dictionary, text,
};
use crate::hook::cpython::{State, strings};
use crate::hook::state::may_be_running;

/// Whether every call is being recorded. Without that there are no waits to explain.
static ARE_WANTED: AtomicBool = AtomicBool::new(false);
/// One bit for each method in the table of libraries, which is set once it is intercepted.
static INTERCEPTED: AtomicU64 = AtomicU64::new(0);
/// How many modules there were when all that could be intercepted last had been.
static MODULES_SEEN: AtomicUsize = AtomicUsize::new(0);

/// Every method in the table of libraries.
static METHODS: LazyLock<Vec<(MethodTrigger, &str)>> = LazyLock::new(|| {
    let lists = LIBRARIES.iter().flat_map(|library| library.methods);
    let all: Vec<_> = lists
        .flat_map(|&(trigger, names)| names.iter().map(move |&name| (trigger, name)))
        .collect();
    assert!(all.len() <= u64::BITS as usize, "each method needs a bit of INTERCEPTED");
    all
});

/// Wraps the methods of the libraries that have been imported, or puts their originals back.
pub fn switch(py: Python<'_>, are_wanted: bool) {
    ARE_WANTED.store(are_wanted, Relaxed);
    if are_wanted {
        prepare_imported(py);
    }
    or_none(py, intercept::switch_methods(py, are_wanted));
}

/// Wraps the methods of the libraries that have been imported since the last look.
pub fn intercept_imported(py: Python<'_>) -> Option<()> {
    let before = INTERCEPTED.load(Relaxed);
    prepare_imported(py);
    (INTERCEPTED.load(Relaxed) != before).then_some(())?;
    or_none(py, intercept::switch_methods(py, ARE_WANTED.load(Relaxed)))
}

fn prepare_imported(py: Python<'_>) -> Option<()> {
    let modules = modules(py).filter(|it| it.len() != MODULES_SEEN.load(Relaxed))?;
    let mut is_settled = true;
    for (entry, &(trigger, name)) in METHODS.iter().enumerate() {
        let bit = 1 << entry;
        let (module, name) = name.split_once(':')?;
        let is_new = INTERCEPTED.load(Relaxed) & bit == 0;
        let Some(module) = is_new.then(|| item(modules.as_any(), module)).flatten() else {
            continue;
        };
        // Cython replaces a class's methods as its module is imported.
        let names = own_dictionary(&module);
        if names.as_ref().and_then(is_being_imported) == Some(true) {
            is_settled = false;
            continue;
        }
        if let Some(method) = names.and_then(|it| find(&it, name))
            && INTERCEPTED.fetch_or(bit, Relaxed) & bit == 0
        {
            or_none(py, method.prepare(interceptor(trigger), entry));
        }
    }
    is_settled.then(|| MODULES_SEEN.store(modules.len(), Relaxed))
}

/// Finds `function` or `Class.method` in a module's dictionary.
fn find<'py>(names: &Bound<'py, PyAny>, name: &str) -> Option<CompiledMethod<'py>> {
    CompiledMethod::of(&match name.split_once('.') {
        Some((class, method)) => class_attribute(&item(names, class)?.cast_into().ok()?, method)?,
        None => item(names, name)?,
    })
}

/// `names` is a module's dictionary.
fn is_being_imported(names: &Bound<'_, PyAny>) -> Option<bool> {
    let flag = item(&own_dictionary(&item(names, "__spec__")?)?, "_initializing")?;
    Some(flag.cast_exact::<PyBool>().ok()?.is_true())
}

fn interceptor(trigger: MethodTrigger) -> Interceptor {
    match trigger {
        MethodTrigger::Wait(Role::Receive) => |call| _ = wait(call, Role::Receive, false),
        MethodTrigger::Wait(_) => |call| _ = wait(call, Role::Signal, false),
        MethodTrigger::Acquire => |call| _ = wait(call, Role::Signal, true),
        MethodTrigger::Release => |call| _ = wake(call, Woken::Contenders),
        MethodTrigger::WakeOne => |call| _ = wake(call, Woken::Next(1)),
        MethodTrigger::WakeAll => |call| _ = wake(call, Woken::ALL),
        MethodTrigger::Complete => {
            |call| _ = listening(call).map(|it| wakeups::complete(it, call.receiver()))
        }
        MethodTrigger::Schedule => |call| _ = schedule(call, 0, Scheduling::FromThread),
        MethodTrigger::ScheduleLater => |call| _ = schedule(call, 1, Scheduling::Timer),
        MethodTrigger::ScheduleSoon => |call| {
            if may_be_running()
                && call.argument(0, "callback").is_some_and(|it| !wakeups::is_step_of_task(&it))
            {
                schedule(call, 0, Scheduling::Soon { library_calls: 0 });
            }
        },
        MethodTrigger::CopyContext => |call| _ = schedule_if_in_call_soon(call),
        MethodTrigger::Operation(_) => |call| {
            if let (Some(state), MethodTrigger::Operation(rule)) =
                (listening(call), METHODS[call.entry()].0)
            {
                operations::follow_compiled(state, rule, call);
            }
        },
    }
}

fn listening<'py>(call: &Call<'py>) -> Option<State<'py>> {
    let state = (may_be_running() && ARE_WANTED.load(Relaxed)).then(|| State::of(call.py))?;
    (state.is_in_main_interpreter() && !state.is_in_callback()).then_some(state)
}

fn wake(call: &Call<'_>, woken: Woken) -> Option<()> {
    wakeups::wake(listening(call)?, call.receiver(), woken)
}

fn wait(call: &Call<'_>, role: Role, is_for_lock: bool) -> Option<()> {
    let wait = WaitOn {
        object: Some(call.receiver()),
        role: Some(role),
        is_for_lock,
        ..WaitOn::default()
    };
    wakeups::wait_on(listening(call)?, wait)?;
    match call.proceed() {
        Some(_) => wakeups::stop_waiting(listening(call)?),
        None => call.with_exception_aside(|| wakeups::stop_waiting(listening(call)?)),
    }
}

/// The callback is at this position.
fn schedule(call: &Call<'_>, position: usize, how: Scheduling) -> Option<()> {
    let (state, callback) = (listening(call)?, call.argument(position, "callback")?);
    wakeups::schedule(state, &callback, call.argument(position + 1, "args"), how)
}

/// asyncio's `call_soon` calls `_call_soon`, which makes a `Handle`, which copies the context unless it is given one.
fn schedule_if_in_call_soon(call: &Call<'_>) -> Option<()> {
    let state = listening(call)?;
    let frame = state.frames().filter(|it| it.has_function()).nth(2)?;
    let name = text(&attribute(&frame.code_object()?, &strings().co_qualname)?)?;
    (name.as_bytes() == b"BaseEventLoop.call_soon").then_some(())?;
    wakeups::schedule_from(state, frame, Scheduling::Soon { library_calls: 3 })
}
