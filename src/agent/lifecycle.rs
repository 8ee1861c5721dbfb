//! Beginning, forks and the normal exit.

use std::ffi::OsString;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use pyo3::prelude::*;
use yrs_model::error::Error;
use yrs_model::format;
use yrs_model::text::Text;
use yrs_recorder::next_serial;
use yrs_system::{guarding, processes, threads};

use super::command::Command;
use super::ending::{self, Ending};
use super::plan::{Output, Plan, plan};
use super::results::{HAS_HAD_CHILD, Results, Subject, version_of};
use super::spool::{Fact, Spool, State as LifeState, life_from_now};
use super::voice;
use super::watchdog::{self, watchdog};
#[cfg(can_listen)]
use crate::hook::control::guests;
use crate::hook::control::{command, leases};
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::fork::{self, Forking};
use crate::hook::cpython::panics::contain;
use crate::hook::cpython::{Outsider, State, startup};
use crate::hook::tables::Options;

/// How this Python came to be part of the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Launch,
    /// A process of the run has replaced itself with it.
    Exec,
    /// It is a child, or C code has replaced a process of the run with it.
    Descent,
}

static SUBJECT: OnceLock<Subject> = OnceLock::new();
/// This is a forked child that is to be saved, and has no watchdog yet.
static IS_DUE: AtomicBool = AtomicBool::new(false);

/// A child that was forked from a thread ends when its last thread does, with no call to `exit`.
extern "C" fn on_first_thread_ended(_: *mut std::ffi::c_void) {
    watchdog().into_iter().for_each(|watchdog| watchdog.note_orphaned());
}

/// `words` are the interpreter's command line; there are none if it is embedded.
pub fn begin(
    py: Python<'_>,
    (new_plan, options): (Plan, Options),
    arrival: Arrival,
    words: &[OsString],
) -> Fallible<()> {
    #[cfg_attr(not(can_listen), allow(unused_variables))]
    let (is_paused, is_saved) = (new_plan.is_paused, !matches!(new_plan.output, Output::Nothing));
    if !new_plan.adopt() {
        return Err(Error::Usage("this process is being profiled already".into()).into());
    }
    Outsider::allow(py);
    let user = match is_paused {
        true => next_serial(),
        false => leases::acquire_for_command(py, options.clone(), !words.is_empty())?,
    };
    #[cfg(can_listen)]
    if is_paused {
        guests::set_options(options.clone());
        guests::set_companion(is_saved.then_some(user));
    }
    let command = match words {
        [] => Command::new(&std::env::args_os().collect::<Vec<_>>()),
        words => Command::new(words),
    };
    let _ = SUBJECT.set(Subject { user, options, command: command.title(plan().keeps_arguments) });
    if !guarding::prepare() && arrival == Arrival::Launch && cfg!(unix) {
        voice::notify(
            "a fatal signal will lose the profile, since our handlers cannot be hidden from C code \
             here; --every saves as the program runs",
        );
    }
    processes::call_at_fork(before_fork, None, in_forked_child);
    processes::call_at_exit(finish);
    processes::call_at_immediate_exit(watchdog::on_immediate_exit);
    startup::call_after_finalizing(py, finish);
    threads::call_at_end(on_first_thread_ended);
    // A helper is not saved, but its forks are.
    if arrival == Arrival::Launch || !command.is_helper() {
        join_run(arrival);
    }
    Ok(())
}

/// A fatal signal waits meanwhile, so that a process that has announced itself is also saved.
fn join_run(arrival: Arrival) {
    threads::without_signals(|| results_for(arrival).into_iter().for_each(watchdog::start));
}

/// `None` if the process can have no part in the run.
fn results_for(arrival: Arrival) -> Option<Results> {
    let (subject, plan, spool) = (SUBJECT.get()?, plan(), Spool::of_run());
    let life = life_from_now(std::process::id());
    // A program that embeds Python may fork, or start another Python, before its own begins.
    let claim = || spool.create().is_ok() && spool.set(Fact::First, &life.pid.to_string());
    let is_first =
        !plan.children || (arrival == Arrival::Launch && claim()) || spool.first_pid() == life.pid;
    if is_first {
        plan.output.is_printed().then(|| plan.stdout.keep_copy(true));
        plan.stderr.keep_copy(false);
    }
    if let (true, Arrival::Launch, Output::File(path, _)) = (is_first, arrival, &plan.output) {
        format::set_aside(path);
    }
    if !plan.children {
        let results = Results::new(subject, life, true, None);
        return Some(match arrival {
            Arrival::Launch => results,
            Arrival::Exec => results.inherit(Some(spool)),
            Arrival::Descent => results.inherit(None),
        });
    }
    let joined = match spool.exists() || !spool.has_first_ended() {
        true => {
            spool.restore().and_then(|()| spool.note(life, LifeState::Running, &subject.command))
        }
        false => Err(std::io::Error::other("the run had ended before it began")),
    };
    if let (true, Output::File(path, _)) = (is_first, &plan.output) {
        spool.set(Fact::Published, &version_of(path));
    }
    if is_first {
        spool.unset(Fact::Ended);
    }
    match joined {
        Ok(()) => Some(Results::new(subject, life, is_first, Some(spool))),
        Err(error) if is_first => {
            let folder = Text::from(plan.spool.as_path());
            let gap =
                format!("other processes and earlier programs could not save in {folder}: {error}");
            Some(Results::new(subject, life, is_first, None).with_gap(gap))
        }
        Err(_) if plan.output.is_directory() => Some(Results::new(subject, life, is_first, None)),
        Err(error) => {
            voice::notify(format!("process {} is not profiled: {error}", life.pid));
            None
        }
    }
}

/// Runs `work`, in which the calling thread forks for this reason.
pub fn forking<R>(why: Forking, work: impl FnOnce() -> R) -> R {
    let result = why.during(work);
    watchdog().filter(|_| why == Forking::ForPython).inspect(|watchdog| watchdog.resume());
    result
}

/// As late as can be, since the program's own fork hooks may block.
extern "C" fn before_fork() {
    contain(|| {
        HAS_HAD_CHILD.store(true, SeqCst);
        watchdog().filter(|_| Forking::now() == Forking::ForPython).inspect(|it| it.rest());
    });
}

extern "C" fn in_forked_child() {
    // Without us the parent would have died before it could fork.
    if let Some(ending) = Ending::current() {
        ending.carry_out();
    }
    contain(|| {
        ending::forget_inherited();
        plan().stdout.drop_copy();
        plan().stderr.drop_copy();
        let is_due = plan().children && Forking::now() != Forking::ToExec;
        IS_DUE.store(is_due, SeqCst);
        if is_due {
            threads::call_at_end(on_first_thread_ended);
            // A child that runs no Python code has nothing to save, and may need to stay one thread.
            fork::call_at_next_event(fork::Asker::Agent, join_run_if_due);
        }
    });
}

fn join_run_if_due() {
    if IS_DUE.swap(false, SeqCst) {
        join_run(Arrival::Descent);
    }
}

/// For `os.register_at_fork`.
pub fn after_fork_in_child(py: Python<'_>) -> Fallible<()> {
    join_run_if_due();
    match SUBJECT.get() {
        Some(subject) if !plan().children => {
            #[cfg(can_listen)]
            guests::set_companion(None);
            leases::close(py, subject.user)
        }
        _ => Ok(()),
    }
}

/// For `atexit`.
pub fn at_python_exit(py: Python<'_>) {
    // A program may run its exit functions itself, and go on.
    if let Some(watchdog) = watchdog().filter(|_| State::of(py).frame().is_none()) {
        command::look_round(py);
        watchdog.run(Results::save_last);
    }
}

/// The report waits until now, so that it comes after all of the program's output.
extern "C" fn finish() {
    contain(|| watchdog().into_iter().for_each(|watchdog| watchdog.finish()));
}
