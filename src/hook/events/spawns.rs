//! Tells the recorder which call started a task, a job, a thread or a greenlet. Objects are only read.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use yrs_model::{Function, FunctionId, Library, Role, Trigger};
use yrs_recorder::work::{Kind, Spawn};
use yrs_recorder::{Activation, Labels};

use super::wakeups;
use crate::hook::attribution::{Active, follow_labels, if_steady, labels, routing};
use crate::hook::cpython::objects::{coroutine_activation, or_none, own_attribute, text};
use crate::hook::cpython::{Frame, State, greenlet, strings, support};
use crate::hook::state::{Recording, engine};
use crate::hook::tables::{CodeInfo, Traits};

/// `frame` is about to be recorded.
pub fn follow(state: State<'_>, active: &Active, trigger: Trigger, frame: Frame<'_>) -> Option<()> {
    let address = |object: Bound<'_, PyAny>| object.as_ptr().addr();
    let calling_frame = || state.frames().skip(1).find(|it| it.has_function());
    let caller = || -> Option<Function> {
        let info = active.tables.codes.get(calling_frame()?.code())?;
        Some(active.tables.catalog.functions.get(info.function()))
    };
    let calling_library = || Library::of_module(&caller()?.module);
    let start = |object: Bound<'_, PyAny>, kind| {
        let spawn = active.record_now(state, |recorder, now| recorder.tasks().spawn(kind, now))?;
        let spawn =
            Spawn { object: (kind == Kind::Thread).then(|| object.as_ptr().addr()), ..spawn };
        let labels = match trigger {
            Trigger::Job(_) => labels::with_current(state.py, Labels::clone),
            _ => Labels::default(),
        };
        active.tables.spawns.put(address(object), trigger, spawn, labels);
        Some(())
    };
    let begin = |object| expect(state, active, active.tables.spawns.take(address(object))?.0);
    match trigger {
        Trigger::Task(position) => start_task(state, active, &frame.argument(position)?),
        Trigger::TaskOfCaller(variables) => {
            let caller = calling_frame()?;
            start_task(state, active, &variables.iter().find_map(|name| caller.variable(name))?)
        }
        Trigger::BeginTask => active.record_now(state, |recorder, now| {
            recorder.tasks().spawn_eager_task(frame.activation(), now)
        }),
        Trigger::Job(position) => start(frame.argument(position)?, Kind::Job),
        Trigger::JobInContext(package) => {
            let job = frame.argument(1)?.cast_into_exact::<PyTuple>().ok()?;
            calling_library().filter(|it| it.package == package)?;
            start(job.iter().next()?, Kind::Job)
        }
        Trigger::Thread if calling_library().is_some_and(|it| it.has_thread_pools) => {
            active.tables.spawns.workers.insert(address(frame.first_argument()?)).then_some(())
        }
        Trigger::Thread => start(frame.first_argument()?, Kind::Thread),
        Trigger::BeginThread => {
            let thread = frame.first_argument()?;
            match active.tables.spawns.workers.remove(&thread.as_ptr().addr()) {
                Some(_) => labels::clear_in(&own_attribute(&thread, &strings().context)?),
                None => begin(thread),
            }
        }
        Trigger::Routing => routing::note_argument(frame),
        Trigger::BeginProcess => rename_process(state, active),
        Trigger::BeginClosure => begin(frame.function()?),
        Trigger::BeginJob => begin_job(state, active, &frame.first_argument()?),
        Trigger::EndJob => {
            caller()
                .filter(|it| it.role() == Role::Runner && it.module.starts_with("concurrent."))?;
            active.record_now(state, |recorder, now| recorder.tasks().end_job(now));
            set_job_labels(state, Labels::default())
        }
        Trigger::BeginInlineJob => begin(frame.first_argument()?),
        Trigger::Operation(_) | Trigger::Request(_) | Trigger::Sent | Trigger::Closed => None,
        _ => wakeups::follow(state, trigger, frame),
    }
}

/// Records a call that starts a task, or that waits or wakes, on the fast path. `None` if it is no such call, or needs
/// the slow path.
pub fn follow_steadily(state: State<'_>, frame: Frame<'_>) -> Option<()> {
    let (function, trigger) = if_steady(state, |recording| {
        let info = recording.code(frame.code()).filter(|it| it.traits().0 == Traits::WATCHED.0)?;
        Some((info.function(), recording.tables.spawns.trigger(info.function())?))
    })?;
    let coroutine = match trigger {
        Trigger::Task(position) => Some(coroutine_activation(&frame.argument(position)?)?),
        _ if wakeups::is_about_waits(trigger) => {
            wakeups::follow(state, trigger, frame);
            None
        }
        _ => return None,
    };
    if_steady(state, |recording| {
        // Without a GIL the store may have changed meanwhile.
        recording.code(frame.code()).filter(|it| it.function() == function)?;
        recording.enter(function.into(), frame.activation());
        if let Some(coroutine) = coroutine {
            spawn_task(recording, coroutine);
        }
        Some(())
    })
}

fn expect(state: State<'_>, active: &Active, spawn: Spawn) -> Option<()> {
    active.record(state, |recording| {
        recording.recorder().tasks().expect(Some(spawn));
        recording.clocked.expect_root();
    })
}

fn start_task(state: State<'_>, active: &Active, coroutine: &Bound<'_, PyAny>) -> Option<()> {
    let coroutine = coroutine_activation(coroutine)?;
    active.record(state, |recording| {
        recording.now();
        spawn_task(recording, coroutine);
    })
}

fn spawn_task(recording: &mut Recording, root: Activation) {
    let is_off = recording.code(root.code).is_some_and(CodeInfo::is_hidden_user_code);
    let (recorder, now) = recording.last();
    match is_off {
        true => recorder.tasks().spawn_unreported_task(now.wall),
        false => recorder.tasks().spawn_task(root, now.wall),
    }
}

/// A spawned worker is `python -c` until then.
fn rename_process(state: State<'_>, active: &Active) -> Option<()> {
    let process = or_none(state.py, support::describe_process(state.py))?;
    active.store()?.ledger().rename(&process.argv);
    engine().set_process(process);
    Some(())
}

fn begin_job(state: State<'_>, active: &Active, item: &Bound<'_, PyAny>) -> Option<()> {
    let (spawn, labels) = active.tables.spawns.take(item.as_ptr().addr()).unzip();
    // A cancelled job sets no result, which is where its labels would be taken off.
    let is_cancelled = || {
        let future = own_attribute(item, &strings().future)?;
        Some(text(&own_attribute(&future, &strings().state)?)?.starts_with("CANCELLED"))
    };
    let labels = labels.filter(|it| it.is_any() && is_cancelled() != Some(true));
    set_job_labels(state, labels.unwrap_or_default());
    expect(state, active, spawn?)
}

fn set_job_labels(state: State<'_>, job: Labels) -> Option<()> {
    labels::set_for_job(state.py, job)?;
    follow_labels(state);
    Some(())
}

/// Call as `function` begins, if it has no caller in its thread or greenlet. gevent's `spawn` is compiled and so has no event, but
/// it saves its callers' stack.
pub fn follow_greenlet(state: State<'_>, active: &Active, function: FunctionId) -> Option<()> {
    let may_ask = active.thread.lock(state.py).may_use_greenlet;
    let (top, codes) = may_ask.then(|| greenlet::gevent_spawner(state))??;
    if active.tables.catalog.functions.get(function).prepares_greenlet() {
        let mut live = active.thread.lock(state.py);
        live.before_greenlet_root = Some(state.context_version());
        live.set_steady_at(None);
        return None;
    }
    let known = |code| {
        let info = active.tables.codes.get(code).filter(|it| !it.traits().has(Traits::HIDDEN))?;
        Some((code, info.function()))
    };
    let frames: Vec<_> = codes.into_iter().filter_map(known).collect();
    let address = greenlet::current(state.py)?.as_ptr().addr();
    active.record_now(state, |recorder, now| recorder.expect_greenlet(address, top, &frames, now))
}
