//! Beginning, forks and the normal exit.

use std::ffi::OsString;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;
use yrs_model::{Error, Text, format};
use yrs_recorder::next_serial;
use yrs_system::{guarding, processes, threads};

use super::command::Command;
use super::ending::{self, Ending};
use super::notices;
use super::plan::{Output, Plan, plan};
use super::results::{HAS_HAD_CHILD, Results, Subject, version_of};
use super::saver::{self, Saver, saver};
use super::spool::State::Running;
use super::spool::{Fact, Spool, instance_from_now};
use crate::background::{self, Dormancy, Service};
#[cfg(can_listen)]
use crate::hook::control::remote;
use crate::hook::control::{command, subscriptions};
use crate::hook::cpython::exceptions::Fallible;
use crate::hook::cpython::fork::Forking;
use crate::hook::cpython::panics::contain;
use crate::hook::cpython::{State, startup};
use crate::hook::tables::Options;

/// How this Python came to be part of the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Launch,
    /// A process of the run has replaced itself with this Python.
    Exec,
    /// This Python is a child, or C code has replaced a process of the run with it.
    Child,
}

static SUBJECT: OnceLock<Subject> = OnceLock::new();
/// This is a forked child that is to be saved, and has no saver yet.
static NEEDS_START: AtomicBool = AtomicBool::new(false);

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
    background::register(py, &Agent)?;
    background::watch_calling_thread();
    let subscriber = match is_paused {
        true => next_serial(),
        false => subscriptions::acquire_for_command(py, options.clone(), !words.is_empty())?,
    };
    #[cfg(can_listen)]
    if is_paused {
        remote::set_options(options.clone());
        remote::set_saving_subscriber(is_saved.then_some(subscriber));
    }
    crate::pacing::follow(py)?;
    let command = match words {
        [] => Command::new(&std::env::args_os().collect::<Vec<_>>()),
        words => Command::new(words),
    };
    let title = command.title(plan().keeps_arguments);
    let _ = SUBJECT.set(Subject { subscriber, options, command: title });
    if !guarding::prepare() && arrival == Arrival::Launch && cfg!(unix) {
        notices::notify(
            "a fatal signal will lose the profile, since our handlers cannot be hidden from C code \
             here; --every saves as the program runs",
        );
    }
    processes::call_at_exit(finish);
    processes::call_at_immediate_exit(saver::on_immediate_exit);
    startup::call_after_finalizing(py, finish);
    // A helper process, such as a fork server, is not saved, but its forks are.
    if arrival == Arrival::Launch || !command.is_helper() {
        join_run(arrival);
    }
    Ok(())
}

/// A fatal signal waits meanwhile, so that a process that has announced itself is also saved.
fn join_run(arrival: Arrival) {
    threads::without_signals(|| {
        if let Some(results) = results_for(arrival) {
            saver::start(results);
        }
    });
}

/// `None` if the process can have no part in the run.
fn results_for(arrival: Arrival) -> Option<Results> {
    let (subject, plan, spool) = (SUBJECT.get()?, plan(), Spool::of_run());
    let instance = instance_from_now(std::process::id());
    // A program that embeds Python may fork, or start another Python, before its own begins.
    let claim = || spool.create().is_ok() && spool.set(Fact::First, &instance.pid.to_string());
    let is_first = !plan.children
        || (arrival == Arrival::Launch && claim())
        || spool.first_pid() == instance.pid;
    if is_first {
        if plan.output.is_printed() {
            plan.stdout.keep_copy(true);
        }
        plan.stderr.keep_copy(false);
    }
    if let (true, Arrival::Launch, Output::File(path, _)) = (is_first, arrival, &plan.output) {
        format::set_aside(path);
    }
    let results = |spool| Results::new(subject, instance, is_first, spool);
    if !plan.children {
        return Some(match arrival {
            Arrival::Launch => results(None),
            Arrival::Exec => results(None).inherit(Some(spool)),
            Arrival::Child => results(None).inherit(None),
        });
    }
    let joined = match spool.exists() || !spool.has_first_ended() {
        true => spool.restore().and_then(|()| spool.note(instance, Running, &subject.command)),
        false => Err(std::io::Error::other("the run had ended before it began")),
    };
    if is_first {
        if let Output::File(path, _) = &plan.output {
            spool.set(Fact::Published, &version_of(path));
        }
        spool.unset(Fact::Ended);
    }
    match joined {
        Ok(()) => Some(results(Some(spool))),
        Err(error) if is_first => {
            let folder = Text::from(plan.spool.as_path());
            let gap =
                format!("other processes and earlier programs could not save in {folder}: {error}");
            Some(results(None).with_gap(gap))
        }
        Err(_) if plan.output.is_directory() => Some(results(None)),
        Err(error) => {
            notices::notify(format!("process {} is not profiled: {error}", instance.pid));
            None
        }
    }
}

struct Agent;

impl Service for Agent {
    fn needs_thread(&self) -> bool {
        saver().is_some()
    }

    fn is_busy(&self) -> bool {
        saver().is_some_and(Saver::is_saving_window)
    }

    fn serve(&self, dormancy: &mut Dormancy, _request: Option<u64>) -> Duration {
        saver().map_or(Duration::MAX, |saver| saver.serve(dormancy))
    }

    fn after_pause(&self) {
        saver::complete_ending();
    }

    fn before_fork(&self) {
        HAS_HAD_CHILD.store(true, SeqCst);
    }

    fn in_forked_child(&self) {
        // Without us the parent would have died before it could fork.
        if let Some(ending) = Ending::current() {
            ending.carry_out();
        }
        ending::forget_inherited();
        plan().stdout.drop_copy();
        plan().stderr.drop_copy();
        NEEDS_START.store(plan().children && Forking::now() != Forking::ToExec, SeqCst);
    }

    fn start_in_child(&self) {
        if NEEDS_START.swap(false, SeqCst) {
            join_run(Arrival::Child);
        }
    }

    fn after_python_fork(&self, py: Python<'_>) -> Fallible<()> {
        self.start_in_child();
        match SUBJECT.get() {
            Some(subject) if !plan().children => {
                #[cfg(can_listen)]
                remote::set_saving_subscriber(None);
                subscriptions::close(py, subject.subscriber)
            }
            _ => Ok(()),
        }
    }
}

/// For `atexit`.
pub fn at_python_exit(py: Python<'_>) {
    // A program may run its exit functions itself, and go on.
    if let Some(saver) = saver().filter(|_| State::of(py).frame().is_none()) {
        command::prepare_to_read(py);
        saver.run(Results::save_last);
    }
}

/// The report waits until now, so that it comes after all of the program's output.
extern "C" fn finish() {
    contain(|| {
        if let Some(saver) = saver() {
            saver.finish();
        }
    });
}
