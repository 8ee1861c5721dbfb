//! The builtins that end, replace or copy a process.

use std::ffi::{CStr, OsString};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use yrs_model::ProcessInstance;
use yrs_system::{files, processes};

use super::arguments::{self, number, word, words};
use super::command::Command;
use super::plan::plan;
use super::results::Successor;
use super::saver::saver;
use super::spawning::{Environment, Program};
use super::spool::{Spool, State, instance_from_now};
use crate::hook::control::command;
use crate::hook::cpython::door;
use crate::hook::cpython::fork::Forking;
use crate::hook::cpython::intercept::{Call, Interceptor, intercept};
use crate::hook::cpython::objects::{or_none, wide_int};
use crate::hook::cpython::support::call_unseen;

const SYSTEM: &CStr = if cfg!(windows) { c"nt" } else { c"posix" };

/// `os.execve` as it was before the program could replace it.
static EXECVE: OnceLock<Py<PyAny>> = OnceLock::new();

pub fn install(py: Python<'_>) -> PyResult<()> {
    let add = |module, name, interceptor| intercept(py, module, name, interceptor);
    arguments::initialize(py, SYSTEM)?;
    if let Some(execve) = add(SYSTEM, c"execve", exec)? {
        let _ = EXECVE.set(execve.unbind());
    }
    let (children, is_init) = (plan().children, processes::is_init());
    let table: [(bool, &CStr, &CStr, Interceptor); 8] = [
        (true, SYSTEM, c"_exit", exit),
        (true, SYSTEM, c"execv", exec),
        (children, SYSTEM, c"fork", fork),
        (children, SYSTEM, c"forkpty", fork),
        (is_init, c"_signal", c"pause", pause),
        (children, SYSTEM, c"posix_spawn", |call| start_child(call, program(call))),
        (children, SYSTEM, c"posix_spawnp", |call| start_child(call, program(call))),
        (children, c"_posixsubprocess", c"fork_exec", fork_exec),
    ];
    #[cfg(can_listen)]
    for (module, name, interceptor) in super::signalling::INTERCEPTORS {
        add(module, name, interceptor)?;
    }
    #[cfg(windows)]
    {
        super::terminating::save_before_termination();
        for (module, name, interceptor) in super::terminating::INTERCEPTORS {
            add(module, name, interceptor)?;
        }
    }
    let mut wanted = table.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    wanted.try_for_each(|(_, module, name, interceptor)| add(module, name, interceptor).map(drop))
}

/// Reads a mapping, or a list of `name=value`. No argument, or `None`, means this process's environment.
fn environment(argument: Option<Bound<'_, PyAny>>) -> Option<Environment> {
    let Some(argument) = argument.filter(|it| !it.is_none()) else {
        return Some(std::env::vars_os().collect());
    };
    if let Some(entries) = words(&argument) {
        let split = |entry: &OsString| {
            entry.to_string_lossy().split_once('=').map(|(name, value)| (name.into(), value.into()))
        };
        return entries.iter().map(split).collect();
    }
    let copy = call_unseen(&argument.py().get_type::<PyDict>(), [&argument]).ok()?;
    let entries = copy.cast_into::<PyDict>().ok()?.into_iter();
    entries.map(|(name, value)| word(&name).zip(word(&value))).collect()
}

/// Reads arguments like those of `os.execve`.
fn program(call: &Call<'_>) -> Option<Program> {
    let path = call.argument(0, "path")?;
    let descriptor = wide_int(&path).map(|number| PathBuf::from(format!("/dev/fd/{number}")));
    let descriptor = descriptor.map(|link| link.read_link().unwrap_or(link).into_os_string());
    Some(Program {
        path: descriptor.or_else(|| word(&path))?.into(),
        command: Command::new(&words(&call.argument(1, "argv")?)?),
        environment: environment(call.argument(2, "env"))?,
    })
}

fn exit(call: &Call<'_>) {
    let Some(saver) = saver().filter(|_| call.len() == 1) else { return };
    if let Some(status) = number(call, 0, "status").and_then(|it| it.try_into().ok()) {
        command::prepare_to_read(call.py);
        saver.exit(status);
    }
}

fn exec(call: &Call<'_>) {
    let Some(saver) = saver() else { return };
    // `os.execvp` tries each folder on the path in turn.
    let Some(program) = program(call).filter(|it| files::is_executable(&it.path)) else { return };
    command::prepare_to_read(call.py);
    let successor = Arc::new(program.as_successor());
    let shared = successor.clone();
    saver.run(move |results| results.before_exec(&shared));
    let is_followed = matches!(*successor, Successor::Profiled { .. });
    match is_followed.then(|| exec_to_follow(call, &program)).flatten() {
        Some(error) => call.fail(error),
        None => drop(call.proceed()),
    }
    saver.run(move |results| results.after_failed_exec(&successor));
}

/// Execs with an environment that loads the profiler. Returns what an audit hook raised, if one did. Any
/// other failure is left for the original call to report.
fn exec_to_follow(call: &Call<'_>, program: &Program) -> Option<PyErr> {
    let (py, environment) = (call.py, PyDict::new(call.py));
    for (name, value) in program.environment_to_follow()? {
        or_none(py, environment.set_item(name, value))?;
    }
    let execve = EXECVE.get()?.bind(py);
    let (path, words) = (call.argument(0, "path")?, call.argument(1, "argv")?);
    let error = door::call(execve, [&path, &words, environment.as_any()]).err()?;
    if error.traceback(py).is_none() { or_none(py, Err(error)) } else { Some(error) }
}

fn fork(call: &Call<'_>) {
    let began = instance_from_now(0);
    let outcome = call.proceed();
    // `os.forkpty` gives a pair.
    let first =
        outcome.and_then(|it| it.cast::<PyTuple>().map_or(Some(it.clone()), |it| it.iter().next()));
    if let Some(pid @ 1..) = first.and_then(|pid| wide_int(&pid)) {
        let instance = ProcessInstance { pid: pid as u32, ..began };
        let _ = Spool::of_run().note(instance, State::Expected, "just forked");
    }
}

/// Repeats `signal.pause` after a signal that only we caught: without us, pid 1 would have slept through it.
fn pause(call: &Call<'_>) {
    let spared = || saver().map(|saver| saver.spared());
    let mut before = spared();
    while call.proceed().is_some() && spared() != before {
        before = spared();
    }
}

fn start_child(call: &Call<'_>, program: Option<Program>) {
    let began = instance_from_now(0);
    let pid = Forking::ToExec.during(|| call.proceed()).and_then(|pid| wide_int(&pid));
    if let Some((program, pid)) = program.zip(pid) {
        program.note_child(ProcessInstance { pid: pid as u32, ..began });
    }
}

fn fork_exec(call: &Call<'_>) {
    let program = || {
        let folder = call.argument(4, "").filter(|it| !it.is_none()).and_then(|it| word(&it));
        let folder = PathBuf::from(folder.unwrap_or_default());
        let mut paths = words(&call.argument(1, "")?)?.into_iter().map(|it| folder.join(it));
        Some(Program {
            path: paths.find(|path| files::is_executable(path))?,
            command: Command::new(&words(&call.argument(0, "")?)?),
            environment: environment(call.argument(5, ""))?,
        })
    };
    start_child(call, program());
}
