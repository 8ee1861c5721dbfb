//! Every thread's stack, and what it is doing.

use std::io;
use std::mem::offset_of;
use std::time::Duration;

use yrs_model::{Cause, Text};
use yrs_system::linux::activity::{Activity, KernelState, call_name};
use yrs_system::linux::memory::{Memory, WORD};
use yrs_system::linux::process::Process;
use yrs_views::dump::{AwaitTarget, RemoteSnapshot, Stack, ThreadActivity, ThreadSnapshot};

use super::frames::{Frame, Frames, Link};
use super::locks;
use super::objects::Object;
use super::runtime::Runtime;
use super::states::states;
use super::tasks::{self, MOST_TASKS};
use crate::hook::cpython::layout::RawState;

/// The most readings that are taken of a running thread's stack.
const READINGS: usize = 12;
/// The most attempts at reading a thread that keeps blocking somewhere else meanwhile.
const TRIES: usize = 4;
/// A thread counts as still only if it stays blocked for this long, which no wait for the GIL does.
const WATCH: Duration = Duration::from_millis(20);
/// The GIL names its holder within so many words before anything that a thread waits on in it.
const GIL_WORDS: usize = 26;

/// A wait that the wrappers would have timed, had they been there when it began.
#[derive(Clone, Copy)]
pub struct Wait {
    pub cause: Cause,
    pub address: usize,
}

impl Wait {
    pub fn of(process: &Process, thread: u32) -> Option<Self> {
        match KernelState::of(process, thread)?.activity {
            Activity::Semaphore { address, .. } => Some(Self { cause: Cause::Lock, address }),
            Activity::Sleep => Some(Self { cause: Cause::Sleep, address: 0 }),
            _ => None,
        }
    }
}

pub fn snapshot(
    process: &Process,
    runtime: &Runtime,
    with_tasks: bool,
) -> io::Result<RemoteSnapshot> {
    let (memory, ids) = (runtime.memory, process.threads());
    memory.read(runtime.addresses.start, &mut [0])?;
    let states = states(runtime);
    let first_id = process.status().and_then(|it| it.inner_id()).unwrap_or(0);
    let native_id = |state: usize| {
        let id = memory.word(state + offset_of!(RawState, native_thread_id)).unwrap_or(0) as u32;
        // Early releases of 3.11 leave a forked child its parent's.
        if Some(&state) == states.first() && !ids.contains_key(&id) { first_id } else { id }
    };
    let kernel_state = |state| KernelState::of(process, *ids.get(&native_id(state))?);
    let before: Vec<_> = states.iter().map(|&state| kernel_state(state)).collect();
    let mut frames = Frames::new(memory);
    let mut read = |(&state, &before): (&usize, &Option<KernelState>)| {
        let ((links, is_cut_short), activity) =
            with_activity(|| kernel_state(state), || stack(memory, &frames, state))?;
        // A frame that cannot be read has just returned, and so have its callees.
        let mut stack: Vec<_> = links.iter().map_while(|&it| frames.frame(it)).collect();
        let is_cut_short = is_cut_short || stack.len() < links.len();
        stack.retain(|it| !it.code.is_shim());
        let is_first = native_id(state) == first_id;
        if stack.is_empty() && !is_first && !is_cut_short {
            return None;
        }
        // A thread that has moved since may no longer have the operands that it was blocked with.
        let frames_then =
            if before?.has_lasted_until(kernel_state(state)?) { &stack[..] } else { &[] };
        let doing = doing(runtime, &states, activity, frames_then);
        let awaited = match &doing {
            ThreadActivity::Lock { awaited: AwaitTarget::Lock(lock), .. } => Some(lock.address),
            _ => None,
        };
        let roots = if with_tasks { tasks::roots(memory, state, &stack) } else { Vec::new() };
        let thread = ThreadSnapshot {
            state_id: memory.word(state + offset_of!(RawState, id))? as u64,
            ident: memory.word(state + offset_of!(RawState, thread_id))? as u64,
            native_id: *ids.get(&native_id(state))?,
            name: name(&stack).or(is_first.then(|| "MainThread".into())),
            frames: described(&stack),
            is_cut_short,
            doing,
            claims: locks::claims(&stack, awaited),
            is_still: false,
            tasks: roots.iter().map(|&it| task(&mut frames, it)).collect(),
            has_more_tasks: roots.len() >= MOST_TASKS,
        };
        Some((state, before?, roots, thread))
    };
    let threads: Vec<_> = states.iter().zip(&before).filter_map(&mut read).collect();
    std::thread::sleep(WATCH);
    let finish = |(state, before, roots, mut thread): (_, KernelState, Vec<_>, ThreadSnapshot)| {
        thread.is_still = kernel_state(state).is_some_and(|it| before.has_lasted_until(it));
        let mut again = roots.into_iter().map(|it| task(&mut frames, it));
        thread.tasks.retain(|it| again.next().as_ref() == Some(it) && !it.is_empty());
        thread
    };
    Ok(threads.into_iter().map(finish).collect())
}

fn task(frames: &mut Frames, root: Object) -> Stack {
    described(&tasks::await_chain(frames, root))
}

fn described(stack: &[Frame]) -> Stack {
    stack.iter().map(|it| (it.link.addresses, it.described())).collect()
}

/// What a thread was doing throughout a reading. A thread that keeps changing counts as running.
fn with_activity<T>(
    kernel_state: impl Fn() -> Option<KernelState>,
    read: impl Fn() -> T,
) -> Option<(T, Activity)> {
    let mut before = kernel_state()?;
    for _ in 0..TRIES {
        let (reading, after) = (read(), kernel_state()?);
        if before == after || after.activity == Activity::Running {
            return Some((reading, after.activity));
        }
        before = after;
    }
    Some((read(), Activity::Running))
}

fn innermost_frame(memory: Memory, state: usize) -> Option<usize> {
    #[cfg(Py_3_13)]
    return memory.word(state + offset_of!(RawState, current_frame));
    #[cfg(not(Py_3_13))]
    {
        use crate::hook::cpython::layout::RawCFrame;
        let cframe = memory.word(state + offset_of!(RawState, cframe))?;
        memory.word(cframe.wrapping_add(offset_of!(RawCFrame, current_frame)))
    }
}

/// The frames that two readings in a row agree on, and whether any were left out.
fn stack(memory: Memory, frames: &Frames, state: usize) -> (Vec<Link>, bool) {
    let mut readings = (0..READINGS).filter_map(|_| frames.chain(innermost_frame(memory, state)?));
    let (mut best, mut last) = (Vec::new(), readings.next().unwrap_or_default());
    for next in readings {
        let agreed = last.iter().zip(&next).take_while(|(a, b)| a.addresses == b.addresses).count();
        if agreed == last.len().max(next.len()) && agreed >= best.len() {
            return (next, false);
        }
        if agreed > best.len() {
            best = next[..agreed].to_vec();
        }
        last = next;
    }
    (best, true)
}

/// The name of the `Thread` whose method is at the bottom of the stack.
fn name(stack: &[Frame]) -> Option<Text> {
    let is_start = |it: &&Frame| {
        it.code.is_in_module("threading") && it.code.qualname.starts_with("Thread._bootstrap")
    };
    stack.first().filter(is_start)?.first_argument()?.attribute("_name")?.text()
}

fn doing(
    runtime: &Runtime,
    states: &[usize],
    activity: Activity,
    stack: &[Frame],
) -> ThreadActivity {
    let memory = runtime.memory;
    match activity {
        Activity::Running => ThreadActivity::Running,
        Activity::Semaphore { address, has_timeout } => {
            ThreadActivity::Lock { awaited: locks::awaited(memory, stack, address), has_timeout }
        }
        Activity::Futex { address } if runtime.addresses.contains(&address) => {
            let before = memory.words(address / WORD * WORD - GIL_WORDS * WORD, GIL_WORDS);
            let holder = before.unwrap_or_default().into_iter().rfind(|it| states.contains(it));
            let id = holder.and_then(|it| memory.word(it + offset_of!(RawState, id)));
            ThreadActivity::Gil(id.map(|id| id as u64))
        }
        Activity::Futex { .. } => ThreadActivity::Io(Some("futex".into())),
        Activity::Sleep => ThreadActivity::Sleep,
        Activity::Call(number) => ThreadActivity::Io(call_name(number).map(Into::into)),
        Activity::Blocked => ThreadActivity::Blocked,
    }
}
