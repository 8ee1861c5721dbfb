//! asyncio's suspended tasks, found through the frames that run their loop.

use std::mem::offset_of;

use pyo3::ffi;
use yrs_system::linux::memory::{Memory, WORD};

use super::frames::{Frame, Frames};
use super::objects::{HEAD, Object, named};
use crate::hook::cpython::layout::RawFrame;

/// For each thread. It bounds the time that a dump takes.
pub const MOST_TASKS: usize = 2_000;
const MOST_COROUTINES: usize = 1_000;
/// What is looked for lies within so many words of the start of a task, or of a thread state.
const TASK_WORDS: usize = 32;
const STATE_WORDS: usize = 256;
/// The `frame_state` of a coroutine that is suspended in an `await`.
const AWAITING: i8 = if cfg!(Py_3_15) { 2 } else { -1 };

/// The root coroutines of the tasks of the loop that a thread is running.
pub fn roots(memory: Memory, state: usize, stack: &[Frame]) -> Vec<Object> {
    let is_loops = |it: &&Frame| {
        ["asyncio.runners", "asyncio.base_events"].iter().any(|name| it.code.is_in_module(name))
    };
    let Some(runner) = stack.iter().rfind(is_loops) else { return Vec::new() };
    let tasks =
        if cfg!(Py_3_14) { of_thread(memory, state) } else { of_loop(memory, runner, stack) };
    // The field's offset differs between releases, so it is recognized by its value.
    let mut known = None;
    let root = |task: Object| {
        let at = |offset| task.field(offset).filter(|it| it.is_a("coroutine"));
        known =
            known.or_else(|| (HEAD..TASK_WORDS * WORD).step_by(WORD).find(|&it| at(it).is_some()));
        at(known?)
    };
    tasks.unwrap_or_default().into_iter().filter_map(root).collect()
}

/// From 3.14 a thread state has the head of a circular list, whose nodes are inside its tasks.
fn of_thread(memory: Memory, state: usize) -> Option<Vec<Object>> {
    let list = |head: usize| {
        let first =
            memory.word(head).filter(|&it| memory.word(it.wrapping_add(WORD)) == Some(head))?;
        let task = |node: usize, offset| Object::at(memory, node.wrapping_sub(offset));
        let is_task =
            |&offset: &usize| task(first, offset).is_some_and(|it| it.is_a("_asyncio.Task"));
        let offset = (HEAD..TASK_WORDS * WORD).step_by(WORD).find(is_task)?;
        let nodes = std::iter::successors(Some(first), |&it| memory.word(it));
        Some(
            nodes
                .take_while(|&it| it != head)
                .take(MOST_TASKS)
                .filter_map(|it| task(it, offset))
                .collect(),
        )
    };
    (state..state + STATE_WORDS * WORD).step_by(WORD).find_map(list)
}

/// Before 3.14 the tasks of all loops are in one `WeakSet`, and a task's first field is its loop.
fn of_loop(memory: Memory, runner: &Frame, stack: &[Frame]) -> Option<Vec<Object>> {
    let receivers = stack.iter().filter_map(Frame::first_argument);
    let loops = receivers.flat_map(|it| [Some(it), it.attribute("_loop")]).flatten();
    let loops: Vec<_> = loops.map(|it| it.address).collect();
    let names = named(&runner.globals(), "tasks")?.field(HEAD)?.items();
    let name = if cfg!(Py_3_12) { "_scheduled_tasks" } else { "_all_tasks" };
    let set = named(&names, name)?.attribute("data")?;
    let (mask, table) = (set.word(HEAD + 2 * WORD)?, set.word(HEAD + 3 * WORD)?);
    let entries = memory.words(table, (mask.min(16 * MOST_TASKS) + 1) * 2)?;
    let tasks = entries.into_iter().step_by(2).filter_map(|it| Object::at(memory, it)?.field(HEAD));
    Some(
        tasks
            .filter(|it| it.word(HEAD).is_some_and(|it| loops.contains(&it)))
            .take(MOST_TASKS)
            .collect(),
    )
}

/// The frames of a coroutine and of those that it awaits, outermost first. Empty unless it is suspended.
pub fn await_chain(frames: &mut Frames, root: Object) -> Vec<Frame> {
    let (mut chain, mut next) = (Vec::new(), Some(root));
    while let Some(frame) =
        next.filter(|_| chain.len() < MOST_COROUTINES).and_then(|it| awaiting_frame(frames, it))
    {
        next = frame.awaited_candidates().into_iter().find_map(|it| match it.is_a("coroutine") {
            true => Some(it),
            false => it.field(HEAD).filter(|_| it.is_a("async_generator_asend")),
        });
        chain.push(frame);
    }
    chain
}

/// A coroutine's size includes its frame up to the variables. The word before that frame has its state.
fn awaiting_frame(frames: &mut Frames, coroutine: Object) -> Option<Frame> {
    let size = coroutine.class()?.word(offset_of!(ffi::PyTypeObject, tp_basicsize))?;
    let offset = size.checked_sub(offset_of!(RawFrame, first_local))?;
    let state = coroutine.word(offset.wrapping_sub(WORD))?.to_ne_bytes()[3] as i8;
    frames.at(coroutine.address.wrapping_add(offset)).filter(|_| state == AWAITING)
}
