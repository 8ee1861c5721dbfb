//! Tells the recorder what each wait is on, and who ends it. Objects are only read.

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyFloat, PyFunction, PyTuple, PyType};
use smallvec::SmallVec;
use yrs_model::{End, Role, Trigger};
use yrs_recorder::work::{Callback, Woken};
use yrs_recorder::{AwaitKind, CallerFrame, Handle, Recorder, Scheduling, WaitOn};

use crate::hook::attribution::{if_steady, refresh};
use crate::hook::cpython::objects::{
    attribute, class_attribute, code_address, coroutine_activation, end_item, item, length, mro,
    own_dictionary, stored_attribute, type_c_name, wide_int,
};
use crate::hook::cpython::{Frame, State, strings};
use crate::hook::state::Recording;

/// Enough to reach from a library's innermost call out to a callback, or to `put` or `release`.
const MOST_FRAMES: usize = 8;

/// Runs `work` on the calling thread's recording, if that is of every call.
pub fn with_recording<R>(state: State<'_>, mut work: impl FnMut(&mut Recording) -> R) -> Option<R> {
    if_steady(state, |it| Some(work(it))).or_else(|| refresh(state, false)?.record(state, work))
}

pub fn with_recorder<R>(
    state: State<'_>,
    mut work: impl FnMut(&mut Recorder, u64) -> R,
) -> Option<R> {
    with_recording(state, |recording| {
        let (recorder, now) = recording.now();
        let result = work(recorder, now.wall);
        recording.clocked.charge_since(now.wall);
        result
    })
}

/// The address that the recorder knows an object by. For a task that is its root frame's.
fn key_of(object: &Bound<'_, PyAny>) -> usize {
    let root = || coroutine_activation(&attribute(object, &strings().task_coroutine)?);
    let root = (type_c_name(&object.get_type()) == b"_asyncio.Task").then(root).flatten();
    root.map_or(object.as_ptr().addr(), |it| it.frame)
}

fn nanoseconds(seconds: &Bound<'_, PyAny>) -> Option<u64> {
    let seconds = match seconds.cast_exact::<PyFloat>() {
        Ok(float) => float.value(),
        Err(_) => wide_int(seconds)? as f64,
    };
    Some((seconds * 1e9) as u64)
}

fn caller_frames(state: State<'_>) -> SmallVec<[CallerFrame; MOST_FRAMES]> {
    let describe = |frame: Frame<'_>| {
        let arguments = [0, 1, 2].map(|position| frame.argument(position));
        let handle = arguments[0].as_ref().and_then(|it| match type_c_name(&it.get_type()) {
            b"TimerHandle" => Some(Handle::Timer),
            b"Handle" => Some(Handle::Other),
            _ => None,
        });
        let arguments = arguments.map(|it| it.as_ref().map_or(0, key_of));
        CallerFrame { code: frame.code(), arguments, handle }
    };
    state.frames().filter(|it| it.has_function()).take(MOST_FRAMES).map(describe).collect()
}

/// What a coroutine suspends for, given the value that it hands out.
pub fn awaited(value: &Bound<'_, PyAny>) -> AwaitKind {
    let class = value.cast::<PyType>().map_or_else(|_| value.get_type(), Bound::clone);
    match type_c_name(&class) {
        b"NoneType" | b"CancelShieldedCheckpoint" => AwaitKind::Turn,
        _ => AwaitKind::Other,
    }
}

/// The running coroutine is about to hand out `value`, for which [`awaited`] gives [`AwaitKind::Other`].
pub fn announce_await(state: State<'_>, value: &Bound<'_, PyAny>) {
    let (object, role) = match type_c_name(&value.get_type()) {
        b"WaitTaskRescheduled" => (0, None),
        b"_asyncio.Task" | b"Task" | b"_GatheringFuture" => (key_of(value), Some(Role::Join)),
        _ => (key_of(value), None),
    };
    let delay = state.frame().and_then(|it| nanoseconds(&it.first_argument()?));
    wait_on(state, WaitOn { object: Some(object), role, delay, ..WaitOn::default() });
}

pub fn wait_on(state: State<'_>, wait: WaitOn) -> Option<()> {
    with_recorder(state, |recorder, now| recorder.tasks().wait_on(wait, now))
}

pub fn stop_waiting(state: State<'_>) -> Option<()> {
    with_recorder(state, |recorder, _| recorder.tasks().stop_waiting())
}

pub fn wake(state: State<'_>, object: usize, woken: Woken) -> Option<()> {
    let is_awaited =
        with_recording(state, |it| it.clocked.wakeups().demand(object, woken).is_some())?;
    let frames = is_awaited.then(|| caller_frames(state))?;
    with_recorder(state, |recorder, now| recorder.tasks().wake(object, woken, &frames, now))
}

pub fn complete(state: State<'_>, future: usize) -> Option<()> {
    if with_recorder(state, |recorder, now| recorder.tasks().complete_promptly(future, now))? {
        return Some(());
    }
    let frames = caller_frames(state);
    with_recorder(state, |recorder, now| recorder.tasks().complete(future, &frames, now))
}

/// `first` is the first of the arguments that the callback is to be given.
pub fn schedule(
    state: State<'_>,
    callback: &Bound<'_, PyAny>,
    first: Option<Bound<'_, PyAny>>,
    how: Scheduling,
) -> Option<()> {
    let callback = identify(callback, first)?;
    let is_on_loop = matches!(how, Scheduling::Soon { .. });
    let frames = if is_on_loop { caller_frames(state) } else { SmallVec::new() };
    with_recorder(state, |recorder, now| recorder.tasks().schedule(callback, how, &frames, now))
}

fn watch_descriptor(state: State<'_>, callback: &Bound<'_, PyAny>) -> Option<()> {
    let code = identify(callback, None).map_or(0, |it| it.0);
    with_recording(state, |it| it.clocked.wakeups().add_io_callback(code))
}

/// `frame` is an event loop's method, whose second argument is a callback and whose `args` are the callback's.
pub fn schedule_from(state: State<'_>, frame: Frame<'_>, how: Scheduling) -> Option<()> {
    let arguments = frame.variable("args")?.cast_into_exact::<PyTuple>().ok()?;
    schedule(state, &frame.argument(1)?, arguments.iter().next(), how)
}

/// What the callback's frame will be recognized by.
fn identify(callback: &Bound<'_, PyAny>, first: Option<Bound<'_, PyAny>>) -> Option<Callback> {
    let (receiver, class) = (|| attribute(callback, &strings().bound_to), callback.get_type());
    let (function, first) = match type_c_name(&class) {
        _ if callback.cast::<PyCFunction>().is_ok() => return Some((0, key_of(&receiver()?))),
        b"function" => (callback.clone(), first),
        b"method" => (attribute(callback, &strings().bound_function)?, receiver()),
        b"functools.partial" => {
            let given = attribute(callback, &strings().args)?.cast_into::<PyTuple>().ok()?;
            let inner =
                attribute(callback, &strings().func).filter(|it| !it.get_type().is(&class))?;
            return identify(&inner, given.iter().next().or(first));
        }
        _ => (
            mro(&class).find_map(|it| class_attribute(&it, &strings().call))?,
            Some(callback.clone()),
        ),
    };
    Some((code_address(function.cast::<PyFunction>().ok()?), first.as_ref().map_or(0, key_of)))
}

/// Whether this is what a task gives its loop to take its next step.
pub fn is_step_of_task(callback: &Bound<'_, PyAny>) -> bool {
    let is_task = |it: Bound<'_, PyAny>| type_c_name(&it.get_type()) == b"_asyncio.Task";
    match callback.cast::<PyCFunction>() {
        Ok(_) => attribute(callback, &strings().bound_to).is_some_and(is_task),
        Err(_) => type_c_name(&callback.get_type()).ends_with(b"TaskStepMethWrapper"),
    }
}

pub fn is_about_waits(trigger: Trigger) -> bool {
    use Trigger::*;
    matches!(
        trigger,
        Wait | Wake | Reschedule | Schedule | WatchDescriptor | Sleep | TakeToken | TakeItem(..)
    )
}

/// Of a `threading.Condition`.
fn waiter_count(condition: &Bound<'_, PyAny>) -> Option<usize> {
    length(&stored_attribute(condition, strings().waiters.bind(condition.py()))?)
}

/// `frame` is about to be recorded, and [`is_about_waits`] holds for its trigger.
pub fn follow(state: State<'_>, trigger: Trigger, frame: Frame<'_>) -> Option<()> {
    let first = frame.first_argument()?;
    let object = first.as_ptr().addr();
    let take = |item| with_recording(state, |it| it.recorder().tasks().take(object, item));
    match trigger {
        Trigger::Wait => wait_on(
            state,
            WaitOn { object: Some(object), ahead: waiter_count(&first), ..WaitOn::default() },
        ),
        Trigger::Wake => {
            let (count, all) =
                (wide_int(&frame.argument(1)?)?.try_into().ok()?, waiter_count(&first)?);
            (all > 0).then_some(())?;
            let known =
                with_recording(state, |it| it.clocked.wakeups().advance_queue(object, count, all))?;
            wake(state, object, Woken::Next(known))
        }
        Trigger::Reschedule => {
            let task =
                coroutine_activation(&attribute(&frame.argument(1)?, &strings().coro)?)?.frame;
            match frame.argument(2).is_some_and(|it| type_c_name(&it.get_type()) == b"Error") {
                true => with_recording(state, |it| it.recorder().tasks().cancel(task)),
                false => wake(state, task, Woken::Next(1)),
            }
        }
        Trigger::Schedule => schedule_from(state, frame, Scheduling::FromThread),
        Trigger::WatchDescriptor => watch_descriptor(state, &frame.argument(2)?),
        Trigger::Sleep => wait_on(
            state,
            WaitOn { role: Some(Role::Timer), delay: nanoseconds(&first), ..WaitOn::default() },
        ),
        Trigger::TakeToken => take(0),
        Trigger::TakeItem(name, end) => {
            let items = item(&own_dictionary(&first)?, name)?;
            take(end_item(&items, end == End::Last)?.as_ptr().addr())
        }
        _ => None,
    }
}
