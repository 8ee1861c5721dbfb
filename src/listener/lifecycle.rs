//! Beginning to listen, and going on through forks and the exit.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam::atomic::AtomicCell;
use pyo3::prelude::*;
use yrs_system::{local, processes, threads};

use super::porter::{Porter, Stay};
use crate::hook::control::guests;
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::fork::{self, Forking, Replaceable};
use crate::hook::cpython::intercept::{Call, Interceptor, intercept};
use crate::hook::cpython::panics::contain;
use crate::hook::cpython::{Outsider, State, door, others};
use crate::hook::engine;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    WithForks,
    /// Except those that begin while a client is there.
    WithoutForks,
    /// A client's, which has got in as a debugger does.
    ForAWhile,
    Never,
}

static PORTER: Replaceable<Porter> = Replaceable::empty();
/// The latest of the program's, or of `yrs run`.
static WISH: AtomicCell<Wish> = AtomicCell::new(Wish::ForAWhile);
/// What the porter of a child is to do, once the child shows that it goes on running Python.
static INHERITED: AtomicCell<Stay> = AtomicCell::new(Stay::Away);

thread_local!(static IS_RESTING_FOR_FORK: Cell<bool> = const { Cell::new(false) });

/// A process ends with its last thread, which must not be ours. Only after a fork from a thread, or in
/// a program that embeds Python, does the first thread end by itself.
#[derive(Default)]
struct FirstThread;

impl Drop for FirstThread {
    fn drop(&mut self) {
        PORTER.get().inspect(|porter| porter.note_orphaned());
    }
}

local!(
    static FIRST_THREAD: FirstThread;
);

/// Says whether the process can now be reached.
pub fn listen(py: Python<'_>, wish: Wish) -> Fallible<bool> {
    let Some(_control) = engine().control(py) else { return Ok(false) };
    if wish != Wish::ForAWhile {
        WISH.store(wish);
    }
    if WISH.load() == Wish::Never {
        INHERITED.store(Stay::Away);
        PORTER.get().map(|porter| porter.set_stay(Stay::Away));
        return Ok(false);
    }
    let porter = PORTER.get().map_or_else(|| prepare(py), Ok)?;
    let is_for_good = wish != Wish::ForAWhile || porter.stay() == Stay::ForGood;
    Ok(start(porter, if is_for_good { Stay::ForGood } else { Stay::ForAWhile }))
}

fn start(porter: &'static Porter, stay: Stay) -> bool {
    if threads::id() == std::process::id() {
        let _ = FIRST_THREAD.try_with(|_| {});
    }
    INHERITED.store(stay);
    porter.set_stay(stay)
}

fn prepare(py: Python<'_>) -> Fallible<&'static Porter> {
    Outsider::allow(py);
    let porter = PORTER.replace(Porter::default());
    processes::call_at_fork(before_fork, Some(in_forking_parent), in_forked_child);
    let table: [(&CStr, &CStr, Interceptor); 5] = [
        (c"posix", c"fork", fork),
        (c"posix", c"forkpty", fork),
        (c"posix", c"unshare", alone),
        (c"posix", c"setns", alone),
        (c"_posixsubprocess", c"fork_exec", |call| drop(Forking::ToExec.during(|| call.proceed()))),
    ];
    for (module, name, interceptor) in table {
        // Not every Python has each of them.
        door::import(py, module, name).map_or(Ok(None), |it| intercept(&it, interceptor))?;
    }
    Ok(porter)
}

/// `os.fork` warns if the process has other threads, which it counts after the hooks have run.
fn fork(call: &Call<'_>) {
    let Some(visits) = PORTER.get().map(|porter| &porter.visits) else { return };
    visits.without_switching(call.py, || drop(Forking::ForPython.during(|| call.proceed())));
    if IS_RESTING_FOR_FORK.take() {
        PORTER.get().inspect(|porter| porter.resume());
    }
}

/// The kernel refuses some of these to a process that has several threads.
fn alone(call: &Call<'_>) {
    let Some(porter) = PORTER.get() else { return };
    porter.visits.without_switching(call.py, || {
        porter.rest();
        call.proceed();
        porter.resume();
    });
}

/// As late as can be, since the program's own fork hooks may hang, and want dumping.
extern "C" fn before_fork() {
    contain(|| {
        let Some(porter) = PORTER.get() else { return };
        if Forking::now() == Forking::ForPython && !IS_RESTING_FOR_FORK.replace(true) {
            porter.rest();
        }
        // Python does not clear such a child of other threads, so one of ours would keep its GIL,
        // or be waited for to take it.
        if Forking::now() == Forking::Unannounced && porter.visits.hold() {
            others::detached_in_fork(|| porter.visits.wait_for_switch());
        }
        if Forking::now() != Forking::ToExec {
            porter.visits.note_fork();
        }
        // In a child that has yet to start its own, the inherited wish still stands.
        if !IS_DUE.load(SeqCst) {
            INHERITED.store(match (WISH.load(), porter.visits.is_empty()) {
                (Wish::WithoutForks, true) => Stay::Away,
                (Wish::WithoutForks, false) => Stay::ForAWhile,
                _ => porter.stay(),
            });
        }
    });
}

extern "C" fn in_forking_parent() {
    if Forking::now() == Forking::Unannounced {
        PORTER.get().inspect(|porter| porter.visits.release());
    }
}

/// This is a forked child, whose porter has not been started.
static IS_DUE: AtomicBool = AtomicBool::new(false);

extern "C" fn in_forked_child() {
    contain(|| {
        PORTER.replace(Porter::default());
        IS_RESTING_FOR_FORK.set(false);
        IS_DUE.store(Forking::now() != Forking::ToExec, SeqCst);
        // A child that runs no Python code may need to stay one thread.
        fork::call_at_next_event(fork::Asker::Listener, start_if_due);
    });
}

fn start_if_due() {
    if let Some(porter) = PORTER.get().filter(|_| IS_DUE.swap(false, SeqCst)) {
        porter.visits.end_inherited();
        start(porter, INHERITED.load());
    }
}

/// For `os.register_at_fork`.
pub fn after_fork_in_child(py: Python<'_>) -> Fallible<()> {
    let ended = guests::all().into_iter().try_for_each(|user| guests::see_out(py, user));
    start_if_due();
    ended
}

/// For `atexit`. It may be called again. A dump can still be had afterwards.
pub fn at_exit(py: Python<'_>) {
    // A program may run its exit functions itself, and go on.
    if let Some(porter) =
        PORTER.get().filter(|it| State::of(py).frame().is_none() && it.visits.is_open())
    {
        porter.say_farewell();
        py.detach(|| porter.visits.close());
    }
}
