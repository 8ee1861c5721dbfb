//! What the functions of the libraries for concurrency are for.

use crate::Function;

const PACKAGES: [&str; 8] =
    ["asyncio", "uvloop", "concurrent", "threading", "queue", "anyio", "trio", "gevent"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// It is in none of those libraries.
    None,
    Other,
    /// It runs tasks or jobs, and is otherwise idle.
    Loop,
    /// It is there to call the function of one thread, job or task.
    Runner,
    /// It waits for work to end.
    Join,
    /// It waits for something that other work may do.
    Signal,
    /// It waits for a timer or the network.
    Outside,
}

impl Function {
    /// Whether it puts something in one of those libraries' queues.
    pub fn is_feeding(&self) -> bool {
        let name = self.qualname.after_last(".");
        matches!(name.as_bytes(), b"put" | b"put_nowait" | b"send" | b"send_nowait")
            && self.duty() == Duty::Other
    }

    pub fn is_named_sleep(&self) -> bool {
        self.qualname.after_last(".").as_bytes() == b"sleep"
    }

    pub fn duty(&self) -> Duty {
        let (module, qualname) = (self.module.to_unicode(), self.qualname.to_unicode());
        // The functions of a spot have a file, but no module.
        let is_in_one =
            || PACKAGES.contains(&&*self.package()) && (!module.is_empty() || self.is_library());
        if !self.is_python() || !is_in_one() {
            return Duty::None;
        }
        match (&*qualname, qualname.rsplit('.').next().unwrap_or_default()) {
            (
                "run" | "unrolled_run" | "Runner.run" | "Runner.close" | "Runner.init" | "Hub.run"
                | "_worker",
                _,
            )
            | ("WorkerThread.run" | "WorkerThread._work", _)
            | (_, "run_forever" | "run_until_complete") => Duty::Loop,
            ("_WorkItem.run" | "WorkerContext.run" | "Thread.run", _)
            | (_, "_bootstrap" | "_bootstrap_inner" | "worker_fn" | "_run_coro" | "wrapper") => {
                Duty::Runner
            }
            (_, name)
                if name.starts_with("sleep")
                    || qualname.contains("Socket")
                    || module.contains("socket")
                    || module == "asyncio.streams" =>
            {
                Duty::Outside
            }
            (
                "wait" | "_shutdown" | "as_completed" | "to_thread" | "run_sync"
                | "to_thread_run_sync",
                _,
            )
            | (_, "join" | "result" | "exception" | "_wait_for_one" | "__aexit__") => Duty::Join,
            (_, "wait" | "wait_for" | "get" | "receive") => Duty::Signal,
            _ => Duty::Other,
        }
    }
}
