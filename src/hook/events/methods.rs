//! The compiled methods of futures, queues, locks and loops, whose calls the interpreter does not report.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use pyo3::prelude::*;
use pyo3::types::PyBool;
use yrs_model::{LIBRARIES, MethodTrigger, Role};
use yrs_recorder::WaitOn;
use yrs_recorder::work::Woken;

use super::wakeups;
use crate::hook::cpython::State;
use crate::hook::cpython::intercept::{Call, CompiledMethod, Interceptor};
use crate::hook::cpython::objects::{item, modules, or_none, own_dictionary};
use crate::hook::state::may_be_running;

/// Whether every call is being recorded. Without that there are no waits to explain.
pub static ARE_WANTED: AtomicBool = AtomicBool::new(false);
/// One bit for each method in the table of libraries, which is set once it is intercepted.
static INTERCEPTED: AtomicU64 = AtomicU64::new(0);
/// How many modules there were when all that could be intercepted last had been.
static MODULES_SEEN: AtomicUsize = AtomicUsize::new(0);

/// Intercepts the methods of the libraries that have been imported since this was last called.
pub fn intercept_imported(py: Python<'_>) -> Option<()> {
    let modules = modules(py).filter(|it| it.len() != MODULES_SEEN.load(Relaxed))?;
    let lists = LIBRARIES.iter().flat_map(|library| library.methods);
    let methods = lists.flat_map(|&(trigger, names)| names.iter().map(move |name| (trigger, name)));
    let mut is_settled = true;
    for (bit, (trigger, name)) in (0..u64::BITS).map(|at| 1 << at).zip(methods) {
        let (module, (class, method)) =
            name.split_once(':').and_then(|it| Some((it.0, it.1.split_once('.')?)))?;
        let is_new = INTERCEPTED.load(Relaxed) & bit == 0;
        let Some(module) = is_new.then(|| item(modules.as_any(), module)).flatten() else {
            continue;
        };
        // Cython replaces a class's methods as its module is imported.
        let names = own_dictionary(&module).filter(|it| is_being_imported(it) != Some(true));
        let class = names.and_then(|it| item(&it, class)?.cast_into().ok());
        match class.and_then(|it| CompiledMethod::of(&it, method)) {
            Some(method) if INTERCEPTED.fetch_or(bit, Relaxed) & bit == 0 => {
                or_none(py, method.intercept(interceptor(trigger)));
            }
            Some(_) => {}
            None => is_settled = false,
        }
    }
    is_settled.then(|| MODULES_SEEN.store(modules.len(), Relaxed))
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
        MethodTrigger::Schedule => |call| _ = schedule(call, 0, false),
        MethodTrigger::ScheduleLater => |call| _ = schedule(call, 1, true),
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
    let wait = WaitOn { object: Some(call.receiver()), role: Some(role), is_for_lock, delay: None };
    wakeups::wait_on(listening(call)?, wait)?;
    match call.proceed() {
        Some(_) => wakeups::stop_waiting(listening(call)?),
        None => call.with_exception_aside(|| wakeups::stop_waiting(listening(call)?)),
    }
}

/// The callback is at this position.
fn schedule(call: &Call<'_>, position: usize, is_timer: bool) -> Option<()> {
    let (state, callback) = (listening(call)?, call.argument(position, "callback")?);
    wakeups::schedule(state, &callback, call.argument(position + 1, "args"), is_timer)
}
