//! Controlling the profiler, and reading from it.

use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};
use wildmatch::WildMatch;
use yrs_model::{Clock, ContextId, Tag, Text, seconds};
use yrs_recorder::ledger::{Limits, Reading, SubscriberId};
use yrs_recorder::{PartitionGroup, Wanted, next_serial};
use yrs_system::clock::{CpuClock, WallClock};
use yrs_views::analysis::sheet::Value;

use super::convert::{Converted, entry};
use super::profile::Profile;
use crate::hook::control::{reading, settings, subscriptions};
use crate::hook::cpython::{Builtin, Fallible, door, usage};
use crate::hook::engine;
use crate::hook::tables::{
    Callback, Class, HookKind, InstanceRules, LineTargets, NamedTarget, Options, PROGRAM, Rule,
    SubscriberKind,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    macro_rules! add {
        ($($function:ident),*) => { $(module.add_function(wrap_pyfunction!($function, module)?)?;)* };
    }
    add!(start, stop, clear, is_running, read, session_id, memory_usage, check_hook);
    add!(clock, set_clock, clock_info, clock_time, uses_greenlets, set_backend, set_callback);
    add!(builtin_full_name, is_light, read_totals);
    module.add("DEFAULT_MAX_PATHS", Limits::default().paths)?;
    module.add("DEFAULT_MAX_FINISHED", Limits::default().finished_contexts)?;
    module.add_class::<Subscription>()
}

/// An object, or the `(module, qualified name)` of one that may not have been imported yet.
#[derive(FromPyObject)]
enum Target<T> {
    Named((Converted<Text>, Converted<Text>)),
    Object(T),
}

fn hook_kind(Converted(name): Converted<Text>) -> Fallible<HookKind> {
    match name.as_bytes() {
        b"auto" => Ok(HookKind::default()),
        b"setprofile" => Ok(HookKind::SetProfile),
        #[cfg(Py_3_12)]
        b"monitoring" => Ok(HookKind::Monitoring),
        #[cfg(not(Py_3_12))]
        b"monitoring" => Err(usage("hook='monitoring' needs Python 3.12 or later")),
        _ => Err(usage(format!("hook must be 'auto', 'monitoring' or 'setprofile', not {name:?}"))),
    }
}

#[pyfunction]
fn check_hook(name: Converted<Text>, light: bool) -> Fallible<()> {
    let remedy =
        if cfg!(Py_3_12) { "another hook than 'setprofile'" } else { "Python 3.12 or later" };
    match hook_kind(name)? {
        HookKind::SetProfile if light => Err(usage(format!(
            "light mode needs {remedy}: a profile function cannot be switched off for one function"
        ))),
        _ => Ok(()),
    }
}

/// From the dictionary that `start()` or `yrs run` has made.
pub fn options(request: &Bound<'_, PyDict>) -> Fallible<Options> {
    let mut lines = LineTargets::default();
    for target in entry::<Vec<Target<Py<PyAny>>>>(request, "lines")? {
        match target {
            Target::Named((Converted(module), Converted(qualname))) => {
                lines.named.push(Arc::new(NamedTarget { module, qualname, was_used: false.into() }))
            }
            Target::Object(code) => drop(lines.codes.insert(code.as_ptr() as usize, code.into())),
        }
    }
    let label = entry::<Option<Py<PyAny>>>(request, "instance_label")?;
    let label = label.map(|label| Callback::new(label, "instance_label function"));
    let rule = |(pattern, class): (String, Target<Py<PyType>>)| {
        let class = match class {
            Target::Named((module, name)) => Class::Named { module: module.0, qualname: name.0 },
            Target::Object(class) => Class::Object(class.into()),
        };
        let (pattern, label) = (WildMatch::new(&pattern), label.clone());
        Arc::new(Rule { pattern, class, label, was_used: false.into() })
    };
    let rules = entry::<Vec<_>>(request, "instances")?.into_iter().map(rule);
    let flag = |name| entry::<bool>(request, name);
    check_hook(entry(request, "hook")?, flag("light")?)?;
    let mut options = Options {
        hook: hook_kind(entry(request, "hook")?)?,
        builtins: flag("builtins")? && !flag("probes_only")?,
        budget: entry(request, "budget")?,
        probes_only: flag("probes_only")?,
        is_light: flag("light")? && !flag("probes_only")?,
        skips_causes: !flag("waits")?,
        skips_operations: !flag("operations")?,
        finds_requests: flag("requests")?,
        keeps_arguments: flag("keep_arguments")?,
        keep_slowest: entry(request, "keep_slowest")?,
        timeline: entry(request, "timeline")?,
        lines,
        instances: InstanceRules(rules.collect()),
        limits: Limits {
            paths: entry::<u32>(request, "max_paths")? as usize,
            finished_contexts: entry::<u32>(request, "max_finished_threads")? as usize,
        },
        ..Options::default()
    };
    options.finds_requests &= options.can_find_requests();
    if !options.lines.is_empty() || !options.instances.is_empty() {
        options.code_rules = next_serial();
    }
    let (to_thread, to_greenlet) = (!flag("profile_threads")?, !flag("profile_greenlets")?);
    settings::restrict(request.py(), &mut options, to_thread, to_greenlet);
    Ok(options)
}

#[pyfunction]
fn start(request: &Bound<'_, PyDict>) -> Fallible<()> {
    subscriptions::start(request.py(), options(request)?)?;
    Ok(crate::pacing::follow(request.py())?)
}

#[pyfunction]
fn stop(py: Python<'_>) -> Fallible<()> {
    subscriptions::stop(py)
}

#[pyfunction]
fn clear(py: Python<'_>) -> Fallible<()> {
    subscriptions::discard(py, PROGRAM)
}

#[pyfunction]
fn is_running() -> bool {
    subscriptions::is_running()
}

#[pyfunction]
fn is_light() -> bool {
    engine().settings().running.as_ref().is_some_and(|options| options.is_light)
}

/// Recording for a subscriber other than the program, with an account that only it can read or empty.
#[pyclass(frozen, module = "yappi_rs._core")]
struct Subscription(SubscriberId);

/// Nobody can read the subscription's work any more, and a signal handler's exception may have skipped `close`.
impl Drop for Subscription {
    fn drop(&mut self) {
        door::when_freed(|py| Ok(self.close(py)?));
    }
}

#[pymethods]
impl Subscription {
    #[new]
    fn new(request: &Bound<'_, PyDict>) -> Fallible<Self> {
        subscriptions::acquire(request.py(), options(request)?, SubscriberKind::Plain).map(Self)
    }

    fn read(&self, py: Python<'_>, take: bool) -> Fallible<Profile> {
        Ok(reading::read(py, self.0, &Wanted::All, taking(take))?.into())
    }

    fn stop(&self, py: Python<'_>) -> Fallible<()> {
        subscriptions::release(py, self.0)
    }

    /// Stops, and throws the work away.
    fn close(&self, py: Python<'_>) -> Fallible<()> {
        subscriptions::close(py, self.0)
    }
}

/// A tag or a context narrows what is read, at a cost that follows the answer. The result may hold
/// more than was asked for when both are given.
#[pyfunction]
#[pyo3(signature = (take, tag=None, ctx_id=None))]
fn read(
    py: Python<'_>,
    take: bool,
    tag: Option<Converted<Tag>>,
    ctx_id: Option<ContextId>,
) -> Fallible<Profile> {
    let part = tag.map(|it| PartitionGroup::Tag(it.0)).or(ctx_id.map(PartitionGroup::Context));
    Ok(reading::read(py, PROGRAM, &part.map_or(Wanted::All, Wanted::Only), taking(take))?.into())
}

fn taking(take: bool) -> Reading {
    if take { Reading::Take } else { Reading::Copy }
}

/// The program's session, with no need of paths or edges.
#[pyfunction]
fn read_totals(py: Python<'_>) -> Fallible<Profile> {
    Ok(reading::read(py, PROGRAM, &Wanted::All, Reading::Totals)?.into())
}

#[pyfunction]
fn session_id() -> Option<String> {
    subscriptions::session_id().map(|id| id.to_string())
}

#[pyfunction]
fn memory_usage(py: Python<'_>) -> usize {
    reading::heap_bytes(py)
}

#[pyfunction]
fn clock() -> &'static str {
    engine().settings().clock.name()
}

#[pyfunction]
fn set_clock(py: Python<'_>, clock: Converted<Clock>) -> Fallible<()> {
    Ok(settings::set_clock(py, clock.0)?)
}

#[pyfunction]
fn clock_info() -> (&'static str, &'static str) {
    match engine().settings().clock {
        Clock::Cpu => CpuClock::api_and_resolution(),
        Clock::Wall => (WallClock::get().api(), "1ns"),
    }
}

#[pyfunction]
fn clock_time() -> f64 {
    seconds(u128::from(match engine().settings().clock {
        Clock::Cpu => CpuClock::for_this_thread().now().unwrap_or(0),
        Clock::Wall => WallClock::get().now(),
    }))
}

#[pyfunction]
fn uses_greenlets() -> bool {
    engine().settings().greenlet_backend
}

#[pyfunction]
fn set_backend(py: Python<'_>, greenlets: bool) -> Fallible<()> {
    Ok(settings::set_backend(py, greenlets)?)
}

#[pyfunction]
fn set_callback(py: Python<'_>, kind: &str, function: Option<Bound<'_, PyAny>>) -> Fallible<()> {
    if function.as_ref().is_some_and(|function| !function.is_callable()) {
        return Err(PyTypeError::new_err("the callback must be callable, or None").into());
    }
    let callback = |role| function.map(|function| Callback::new(function.unbind(), role));
    settings::set_callbacks(py, |callbacks| match kind {
        "id" => callbacks.context_id = callback("context id callback, now dropped,"),
        "name" => callbacks.context_name = callback("context name callback, now dropped,"),
        _ => callbacks.tag = callback("tag callback, now dropped,"),
    });
    Ok(())
}

#[pyfunction]
fn builtin_full_name(callable: &Bound<'_, PyAny>) -> Converted<Value> {
    let function = Builtin::of(callable.as_borrowed()).and_then(Builtin::describe);
    Converted(function.map_or(Value::Absent, |function| Value::Text(function.full_name())))
}
