//! The builtins that end, replace or copy a process, or change what a signal does to it.

use std::ffi::{CStr, OsString};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use super::command::Command;
use super::lifecycle::forking;
use super::plan::plan;
use super::results::{HAS_HAD_CHILD, Successor};
use super::spawning::{Environment, Program};
use super::spool::{Spool, State, life_from_now};
use super::watchdog::{guard_signals, watchdog};
use crate::hook::control::command;
use crate::hook::cpython::door;
use crate::hook::cpython::fork::Forking;
use crate::hook::cpython::intercept::{Call, Interceptor, intercept};
use crate::hook::cpython::objects::{item, or_none, system_string, text, wide_int};
use crate::hook::cpython::support::call_aside;
use crate::system::signals::{self, Signal};
use crate::system::{files, processes};

const SYSTEM: &CStr = if cfg!(windows) { c"nt" } else { c"posix" };

/// Builtins as they were before the program could replace them.
struct Originals {
    execve: Option<Py<PyAny>>,
    fspath: Py<PyAny>,
    index: Py<PyAny>,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

pub fn install(py: Python<'_>) -> PyResult<()> {
    // Not every system and Python has each of them.
    let add = |module, name, interceptor: Interceptor| match door::import(py, module, name) {
        Ok(function) => intercept(&function, interceptor),
        Err(_) => Ok(None),
    };
    let _ = ORIGINALS.set(Originals {
        execve: add(SYSTEM, c"execve", exec)?.map(Bound::unbind),
        fspath: door::import(py, SYSTEM, c"fspath")?.unbind(),
        index: door::import(py, c"_operator", c"index")?.unbind(),
    });
    let (children, is_init) = (plan().children, processes::is_init());
    let table: [(bool, &CStr, &CStr, Interceptor); 18] = [
        (true, SYSTEM, c"_exit", exit),
        (true, SYSTEM, c"execv", exec),
        (true, SYSTEM, c"fork", fork),
        (true, SYSTEM, c"forkpty", fork),
        (true, SYSTEM, c"unshare", alone),
        (true, SYSTEM, c"setns", alone),
        (true, SYSTEM, c"kill", |call| signal_self(call, processes::includes_us)),
        (true, SYSTEM, c"killpg", |call| signal_self(call, |it| processes::includes_us(-it))),
        (true, c"_signal", c"pthread_kill", |call| signal_self(call, |_| true)),
        (true, c"_signal", c"raise_signal", |call| signal_self(call, |_| true)),
        (true, c"_signal", c"signal", set_handler),
        (true, c"_imp", c"exec_builtin", load_module),
        (true, c"_imp", c"exec_dynamic", load_module),
        (is_init, c"_signal", c"pause", pause),
        (children, SYSTEM, c"posix_spawn", spawn),
        (children, SYSTEM, c"posix_spawnp", spawn),
        (children, c"_posixsubprocess", c"fork_exec", fork_exec),
        (cfg!(windows), c"_winapi", c"CreateProcess", |_| HAS_HAD_CHILD.store(true, Relaxed)),
    ];
    let mut wanted = table.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    wanted.try_for_each(|(_, module, name, interceptor)| add(module, name, interceptor).map(drop))
}

/// An argument as the builtin will take it. `None` if it will refuse it.
fn converted<'py>(
    convert: fn(&Originals) -> &Py<PyAny>,
    argument: &Bound<'py, PyAny>,
) -> Option<Bound<'py, PyAny>> {
    call_aside(convert(ORIGINALS.get()?).bind(argument.py()), [argument]).ok()
}

fn number(call: &Call<'_>, position: usize, name: &str) -> Option<i128> {
    wide_int(&converted(|it| &it.index, &call.argument(position, name)?)?)
}

fn word(argument: &Bound<'_, PyAny>) -> Option<OsString> {
    system_string(&converted(|it| &it.fspath, argument)?)
}

fn words(argument: &Bound<'_, PyAny>) -> Option<Vec<OsString>> {
    match argument.cast::<PyList>() {
        Ok(list) => list.iter().map(|it| word(&it)).collect(),
        Err(_) => argument.cast::<PyTuple>().ok()?.iter().map(|it| word(&it)).collect(),
    }
}

/// From a mapping, or from a list of `name=value`. Without either, it is this process's.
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
    let copy = call_aside(&argument.py().get_type::<PyDict>(), [&argument]).ok()?;
    let entries = copy.cast_into::<PyDict>().ok()?.into_iter();
    entries.map(|(name, value)| word(&name).zip(word(&value))).collect()
}

/// From arguments like those of `os.execve`.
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
    let Some(watchdog) = watchdog().filter(|_| call.len() == 1) else { return };
    if let Some(status) = number(call, 0, "status").and_then(|it| it.try_into().ok()) {
        command::look_round(call.py);
        watchdog.exit(status);
    }
}

fn exec(call: &Call<'_>) {
    let Some(watchdog) = watchdog() else { return };
    // `os.execvp` tries each folder on the path in turn.
    let Some(program) = program(call).filter(|it| files::is_executable(&it.path)) else { return };
    command::look_round(call.py);
    let successor = Arc::new(program.as_successor());
    let shared = successor.clone();
    watchdog.run(move |results| results.before_exec(&shared));
    let is_followed = matches!(*successor, Successor::Profiled { .. });
    match is_followed.then(|| exec_to_follow(call, &program)).flatten() {
        Some(error) => call.fail(error),
        None => drop(call.proceed()),
    }
    watchdog.run(move |results| results.after_failed_exec(&successor));
}

/// Gives what an audit hook has raised, if one has. Any other failure is for the call itself to report.
fn exec_to_follow(call: &Call<'_>, program: &Program) -> Option<PyErr> {
    let (py, environment) = (call.py, PyDict::new(call.py));
    for (name, value) in program.environment_to_follow()? {
        or_none(py, environment.set_item(name, value))?;
    }
    let execve = ORIGINALS.get()?.execve.as_ref()?.bind(py);
    let (path, words) = (call.argument(0, "path")?, call.argument(1, "argv")?);
    let error = door::call(execve, [&path, &words, environment.as_any()]).err()?;
    if error.traceback(py).is_none() { or_none(py, Err(error)) } else { Some(error) }
}

fn fork(call: &Call<'_>) {
    let began = life_from_now(0);
    let outcome = forking(Forking::ForPython, || call.proceed());
    // `os.forkpty` gives a pair.
    let first =
        outcome.and_then(|it| it.cast::<PyTuple>().map_or(Some(it.clone()), |it| it.iter().next()));
    if let Some(pid @ 1..) = first.and_then(|pid| wide_int(&pid)).filter(|_| plan().children) {
        let life = crate::profile::Life { pid: pid as u32, ..began };
        let _ = Spool::of_run().note(life, State::Expected, "just forked");
    }
}

/// The kernel refuses some of these to a process that has several threads.
fn alone(call: &Call<'_>) {
    let Some(watchdog) = watchdog() else { return };
    watchdog.rest();
    call.proceed();
    watchdog.resume();
}

/// The sender must not run on, even for the moment that it may take to be stopped.
fn signal_self(call: &Call<'_>, reaches_us: fn(i128) -> bool) {
    let signal = number(call, call.len().saturating_sub(1), "")
        .and_then(|it| Signal::numbered(it.try_into().ok()?));
    let is_fatal = signal.is_some_and(|it| it.is_caught_by_us() && !it.is_blocked())
        && !processes::is_init()
        && number(call, 0, "").is_some_and(reaches_us);
    if call.proceed().is_some() && is_fatal {
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Servers put the default back, and then raise the signal again.
fn set_handler(call: &Call<'_>) {
    call.proceed();
    watchdog().inspect(|_| guard_signals());
}

/// ncurses restores the terminal on SIGTERM, but only if it finds that nobody else handles it.
fn load_module(call: &Call<'_>) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let module = call.proceed().and_then(|_| call.argument(0, ""));
    let Some(Ok(module)) = module.map(Bound::cast_into_exact::<PyModule>) else { return };
    let members = module.dict().into_any();
    if item(&members, "__name__").and_then(|name| text(&name)) == Some("_curses".into())
        && let Some(start) = item(&members, "initscr").filter(|_| !IS_DONE.swap(true, Relaxed))
    {
        let start_curses = |call: &Call<'_>| signals::with_defaults(|| drop(call.proceed()));
        or_none(call.py, intercept(&start, start_curses));
    }
}

/// Pid 1 would have slept through a signal that only we have caught.
fn pause(call: &Call<'_>) {
    let spared = || watchdog().map(|watchdog| watchdog.spared());
    let mut before = spared();
    while call.proceed().is_some() && spared() != before {
        before = spared();
    }
}

fn start_child(call: &Call<'_>, program: Option<Program>) {
    let began = life_from_now(0);
    let pid = forking(Forking::ToExec, || call.proceed()).and_then(|pid| wide_int(&pid));
    if let Some((program, pid)) = program.zip(pid) {
        program.note_child(crate::profile::Life { pid: pid as u32, ..began });
    }
}

fn spawn(call: &Call<'_>) {
    start_child(call, program(call));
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
