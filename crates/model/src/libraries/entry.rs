//! What the table can say about one library.
//!
//! A function is named by a glob on its qualified name, such as `*.wait`, which may follow a glob on its
//! module and a colon. In each list the first match counts.

use super::DriverCall;

pub type Names = &'static [&'static str];

pub struct Library {
    /// The top-level package.
    pub package: &'static str,
    /// In a library that has any, the functions that are not listed are [`Role::Internal`].
    pub roles: &'static [(Role, Names)],
    /// Only where the function's role does not imply it.
    pub idle_states: &'static [(IdleState, Names)],
    /// Whether its other functions leave their caller's idle state as it is. Having roles implies that.
    pub keeps_idle_state: bool,
    /// Functions in which a wait is for a lock, or for something from a pool.
    pub lock_waits: Names,
    /// Functions that give something back to a pool, where the waiter's own path would not show a lock wait.
    pub lock_releases: Names,
    /// These need a module.
    pub triggers: &'static [(Trigger, Names)],
    /// Methods written in C or Cython, which report no calls, as `module:Class.method` or `module:function`.
    pub methods: &'static [(MethodTrigger, Names)],
    /// Functions inside which a template is rendered.
    pub renders_templates: Names,
    /// Functions that start an application up or shut it down, while it takes no requests.
    pub runs_lifespan: Names,
    /// Functions that a new greenlet may call before the one that it was started for.
    pub prepares_greenlets: Names,
    /// Whether the threads that it starts serve whoever submits work later, and not their starter.
    pub has_thread_pools: bool,
    /// Modules whose forked workers serve later jobs, and so drop their starter's tag.
    pub process_pools: Names,
    /// Whether process pools fork through it.
    pub forks_for_pools: bool,
}

impl Library {
    pub(super) const EMPTY: Self = Self {
        package: "",
        roles: &[],
        idle_states: &[],
        keeps_idle_state: false,
        lock_waits: &[],
        lock_releases: &[],
        methods: &[],
        renders_templates: &[],
        runs_lifespan: &[],
        prepares_greenlets: &[],
        triggers: &[],
        has_thread_pools: false,
        process_pools: &[],
        forks_for_pools: false,
    };

    /// Every function name in its entry.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let lists = (self.roles.iter().map(|it| it.1))
            .chain(self.idle_states.iter().map(|it| it.1))
            .chain(self.triggers.iter().map(|it| it.1));
        lists
            .chain([
                self.lock_waits,
                self.lock_releases,
                self.renders_templates,
                self.runs_lifespan,
            ])
            .flatten()
            .copied()
    }
}

/// What a function is for, in a library for concurrency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The function is in no such library.
    None,
    Internal,
    /// Runs tasks or jobs, and is otherwise idle.
    Loop,
    /// Exists to call the function of one thread, job or task.
    Runner,
    /// Waits for work to end.
    Join,
    /// Waits for something that other work may do.
    Signal,
    /// Waits for the next item of a queue.
    Receive,
    Timer,
    /// Waits for the network.
    Outside,
}

impl Role {
    pub fn is_wait(self) -> bool {
        matches!(self, Self::Join | Self::Signal | Self::Receive | Self::Timer | Self::Outside)
    }
}

/// What the waits on a call path are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdleState {
    #[default]
    Working,
    /// For a semaphore, which waits as an idle worker does but is no more idle than a lock.
    Acquiring,
    /// For a job, an event or a connection to arrive.
    Serving,
    /// For other work to end.
    Joining,
    /// On an event, a condition or a queue.
    Expecting,
}

/// What the hook learns from a call of a function, by reading its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The argument at this position is a coroutine that becomes a task.
    Task(u8),
    /// The first of these variables that the caller has set is a coroutine that becomes a task.
    TaskOfCaller(Names),
    /// This coroutine is the root of a task, which its caller may have started eagerly through the compiled class.
    BeginTask,
    /// The argument at this position stands for a job until that begins.
    Job(u8),
    /// If this package is the caller, the second argument is a tuple whose first item is the
    /// `contextvars` context that a job will run in.
    JobInContext(&'static str),
    /// The first argument is a thread that is being started.
    Thread,
    /// The first argument stands for a job that begins here, under its submitter's tag.
    BeginJob,
    /// The first argument stands for a job that begins here, inside a call that waits for the job's submitter.
    BeginInlineJob,
    /// If a runner of `concurrent.futures` is the caller, its job is giving its result.
    EndJob,
    /// The function object itself stands for a job that begins here.
    BeginClosure,
    BeginThread,
    /// The second argument is a web framework's request, which is about to be given its route.
    Routing,
    /// The caller is about to wait on the first argument.
    Wait,
    /// Wakes those who wait on the first argument. The second argument is their number.
    Wake,
    /// The second argument is a task of trio's, which is woken with the outcome in the third.
    Reschedule,
    /// The second argument is a callback that another thread's loop will call, with the tuple that follows.
    Schedule,
    /// The third argument is a callback that a loop will call whenever a descriptor is ready.
    WatchDescriptor,
    /// The first argument is how many seconds a greenlet is about to sleep.
    Sleep,
    /// The caller takes a token from the semaphore that is the first argument.
    TakeToken,
    /// The caller takes the next item from the queue that is the first argument. The items are in this attribute.
    TakeItem(&'static str, End),
    /// A new interpreter has been given its parent's `sys.argv`, and begins its work.
    BeginProcess,
    /// The call is an operation, or a part of one.
    Operation(&'static DriverCall),
    /// The call serves a request or runs a job, from its start to its end.
    Request(RequestKind),
    /// As the call ends, a response has been sent, or the ASGI message that is its first argument.
    Sent,
    /// As the call ends, the server has finished with the WSGI response that is its first argument.
    Closed,
}

/// Which interface a request has come through. That says where its description and its route are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Wsgi,
    Asgi,
    Aiohttp,
    Celery,
    Rq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    First,
    Last,
}

/// What the hook learns from a call of a compiled method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MethodTrigger {
    /// The caller may wait on the object, and the role says what for.
    Wait(Role),
    /// The caller may wait for the object, which is a lock.
    Acquire,
    /// The object is a lock that is given back, and that whoever runs next may take.
    Release,
    WakeOne,
    WakeAll,
    /// The object is a future that is given its result.
    Complete,
    /// The first argument is a callback that another thread's loop will call, with the others.
    Schedule,
    /// As `Schedule`, for a timer, and after an argument that is the delay.
    ScheduleLater,
    /// As `Schedule`, on the loop's own thread.
    ScheduleSoon,
    /// The `contextvars` context is copied. That shows a call of asyncio's `call_soon` by other code than a task's or
    /// a future's, at no cost to those.
    CopyContext,
    /// The call is an operation, or a part of one.
    Operation(&'static DriverCall),
}
