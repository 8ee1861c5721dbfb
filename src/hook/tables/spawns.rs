//! The library functions through which work is started and begun, and the work that is between the two.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dashmap::{DashMap, DashSet};
use rustc_hash::FxBuildHasher;
use yrs_model::{Function, FunctionId};
use yrs_recorder::Marks;
use yrs_recorder::work::Spawn;

/// What a call of such a function means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    /// The argument at this position is a coroutine that becomes a task.
    Task(u8),
    /// So is one of the caller's variables.
    TaskOfCaller,
    /// The argument at this position stands for a job until it begins.
    Job(u8),
    /// A queue is given a tuple. If anyio does that, its first item is the context that a job runs in.
    JobInContext,
    Thread,
    /// Its first argument stands for a job that begins here, under its submitter's marks.
    BeginJob,
    EndJob,
    /// The function itself stands for a job that begins here.
    BeginClosure,
    BeginThread,
    /// Its second argument is a web framework's request, which is about to be given its route.
    Routing,
}

impl Cue {
    pub fn of(function: &Function) -> Option<Self> {
        Some(match (function.module.as_bytes(), function.qualname.as_bytes()) {
            // uvloop's own `create_task` is compiled, so its callers are watched too.
            (b"asyncio.tasks", b"create_task" | b"ensure_future" | b"_ensure_future") => {
                Self::Task(0)
            }
            (b"asyncio.base_events", b"BaseEventLoop.create_task")
            | (b"asyncio.taskgroups", b"TaskGroup.create_task")
            | (b"asyncio.runners", b"Runner.run") => Self::Task(1),
            (b"anyio._backends._asyncio", b"TaskState.__init__")
            | (b"trio._util", b"NoPublicConstructor._create") => Self::TaskOfCaller,
            (b"concurrent.futures.thread", b"_WorkItem.__init__") => Self::Job(0),
            (b"trio._core._thread_cache", b"ThreadCache.start_thread_soon") => Self::Job(1),
            (b"queue", b"Queue.put_nowait") => Self::JobInContext,
            (b"threading", b"Thread.start") => Self::Thread,
            (b"concurrent.futures.thread", b"_WorkItem.run") => Self::BeginJob,
            (b"concurrent.futures._base", b"Future.set_result" | b"Future.set_exception") => {
                Self::EndJob
            }
            (b"trio._threads", b"to_thread_run_sync.<locals>.worker_fn") => Self::BeginClosure,
            (b"threading", b"Thread._bootstrap") => Self::BeginThread,
            (b"django.core.handlers.base", b"BaseHandler.resolve_request")
            | (b"flask.app", b"Flask.create_url_adapter") => Self::Routing,
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct Spawns {
    pub cues: DashMap<FunctionId, Cue, FxBuildHasher>,
    /// By the address of what stands for it. One that never begins stays until that is used again.
    unbegun: DashMap<usize, (Spawn, Marks), FxBuildHasher>,
    /// How many there are, which every switch of task asks.
    count: AtomicUsize,
    has_contexts: AtomicBool,
    /// The addresses of the threads that pools are starting.
    pub workers: DashSet<usize, FxBuildHasher>,
}

impl Spawns {
    pub fn put(&self, address: usize, cue: Cue, spawn: Spawn, marks: Marks) {
        self.has_contexts.fetch_or(cue == Cue::JobInContext, Relaxed);
        self.count
            .fetch_add(self.unbegun.insert(address, (spawn, marks)).is_none().into(), Relaxed);
    }

    #[inline(never)]
    pub fn take(&self, address: usize) -> Option<(Spawn, Marks)> {
        let (_, found) = self.unbegun.remove(&address)?;
        self.count.fetch_sub(1, Relaxed);
        Some(found)
    }

    #[inline]
    pub fn take_for_context(&self, context: usize) -> Option<Spawn> {
        (self.has_contexts.load(Relaxed) && self.count.load(Relaxed) != 0)
            .then(|| self.take(context))?
            .map(|it| it.0)
    }

    pub fn clear(&self) {
        self.workers.clear();
        let addresses: Vec<_> = self.unbegun.iter().map(|entry| *entry.key()).collect();
        addresses.into_iter().for_each(|address| drop(self.take(address)));
    }
}
