//! Injection into a process that does not listen. `yappi_rs/_live/` does the rest.

use std::io;
use std::ops::Range;
use std::path::Path;

use yrs_model::session::command_line::without_arguments;
use yrs_model::{Result, Text};
use yrs_system::linux::activity::{Activity, KernelState, WAITING_CALLS};
use yrs_system::linux::exports::Exports;
use yrs_system::linux::nudge;
use yrs_system::linux::process::{Mapping, Process};

use super::channel::about;
use crate::hook::cpython::remote::{Build, Runtime, withdraw_request};

/// An import can have a folder, a source file and its cached bytecode open, beside our socket.
const MIN_DESCRIPTORS: u32 = 4;

pub fn command(process: &Process, keeps_arguments: bool) -> Text {
    let words = process.words();
    let words: Vec<_> = words.iter().map(|it| it.to_string_lossy()).collect();
    let words: Vec<_> = words.iter().map(|it| it.trim()).collect();
    if keeps_arguments { words } else { without_arguments(&words) }.join(" ").into()
}

/// The process's interpreter, if we know its layouts and may read it.
pub fn runtime(process: &Process) -> Result<Runtime> {
    let reason = match Runtime::of(process) {
        Ok(Some(runtime)) if runtime.build == Build::OURS => return Ok(runtime),
        Ok(Some(Runtime { build, .. })) => format!(
            "runs {build}, and this yrs runs {}; use one that is installed for that Python",
            Build::OURS
        ),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            "was not started by `yrs run`, and the system forbids debugging it; run this as root with \
             CAP_SYS_PTRACE, or start it with `yrs run --paused`"
                .into()
        }
        Err(error) if !process.is_kernel_thread() => format!("could not be read: {error}"),
        _ => not_python(process),
    };
    Err(about(process, reason))
}

fn not_python(process: &Process) -> String {
    let is_python = |it: &Process| matches!(Runtime::of(it), Ok(Some(_)));
    let remedy = match process.descendants().into_iter().find(is_python) {
        Some(child) => format!("try {}, which it started", child.pid()),
        None => "`pgrep -af python` lists those that are".into(),
    };
    let program = process.executable().map(|it| Text::from(&*it)).unwrap_or("the kernel".into());
    format!("is not Python but {program}; {remedy}")
}

/// Refuses a process that a debugger could not safely make run code.
pub fn check(process: &Process) -> Result<()> {
    runtime(process)?;
    let (pid, status) = (process.pid(), process.status());
    let tracer = status.as_ref().and_then(|it| it.field("TracerPid")).unwrap_or("0");
    let (limit, room) = process.room_for_descriptors().unwrap_or((u32::MAX, u32::MAX));
    let reason = if tracer != "0" {
        &format!("is being debugged; detach process {tracer} from it first")
    } else if process.is_stopped() {
        &format!("is stopped; let it go on first, as with `kill -CONT {pid}`")
    } else if process.variable("YAPPI_RS_NO_LISTEN").is_some_and(|it| !it.is_empty() && it != "0") {
        "refuses to be profiled from outside, because of YAPPI_RS_NO_LISTEN"
    } else if !process.has_first_thread() {
        "cannot be attached to, since its first thread has ended; `yrs dump` \
         still works, and `yrs run --paused` would let it be recorded"
    } else if room < MIN_DESCRIPTORS {
        &format!(
            "has {room} of its {limit} file descriptors left, too few to import yappi_rs; raise its \
             limit, as with `prlimit --pid {pid} --nofile={}`",
            limit + 64
        )
    } else if process.has_other_namespace("net") || process.has_other_namespace("pid") {
        "is in a container; run this inside that"
    } else {
        return Ok(());
    };
    Err(about(process, reason))
}

/// Explains why a thread of ours has not yet run Python code in the process.
pub fn why_not_started(process: &Process) -> String {
    let gil = runtime(process).map(|it| it.addresses).unwrap_or_default();
    let awaits_gil = |&thread: &u32| {
        let activity = KernelState::of(process, thread).map(|it| it.activity);
        matches!(activity, Some(Activity::Futex { address }) if gil.contains(&address))
    };
    // A thread that waits for the GIL wakes every few milliseconds.
    let what = match (0..3).any(|_| process.thread_ids().iter().any(awaits_gil)) {
        true => "does not let go of the GIL, so recording cannot begin",
        false => "has not begun to record in time",
    };
    format!("{what}; `yrs dump {}` shows where it is", process.pid())
}

/// The addresses of functions in the process's C library. A debugger would read files that may have changed.
pub fn c_functions(process: &Process, names: &[String]) -> Result<Vec<usize>> {
    let is_c_library = |it: &&Mapping| it.offset == 0 && it.is_named(&["libc.", "libc-", "libdl"]);
    let mappings = process.mappings()?;
    let read = |mapping| Exports::of(process.memory, mapping).transpose();
    let libraries: Vec<_> =
        mappings.iter().filter(is_c_library).filter_map(read).collect::<io::Result<_>>()?;
    let find = |name: &String| {
        let found = libraries.iter().find_map(|it| Some(it.find(name)?.start));
        let remedy = "start it with `yrs run --paused`";
        found.ok_or_else(|| about(process, format_args!("has no {name} to call; {remedy}")))
    };
    names.iter().map(find).collect()
}

/// The descendants that run the same program, as a server's workers do, except multiprocessing's trackers.
pub fn workers(process: &Process) -> Vec<u32> {
    let program = process.executable().ok();
    let is_tracker = |it: &Process| command(it, true).to_unicode().contains("_tracker import main");
    let is_worker = |it: &Process| it.executable().ok() == program && !is_tracker(it);
    process.descendants().into_iter().filter(is_worker).map(|it| it.pid()).collect()
}

/// Interrupts the main thread, if it is waiting in Python's own code. Returns whether it will then see a
/// `sys.remote_exec`: a wait for a lock checks for nothing but signals.
pub fn nudge(process: &Process) -> Result<bool> {
    let interpreter = runtime(process)?.file;
    let is_pythons = |code: &Mapping| {
        let is_in = |folder| code.path.parent().is_some_and(|it| it.ends_with(folder));
        let waits = code.is_named(&["select.", "_socket.", "_ssl.", "_queue.", "fcntl."]);
        code.path == interpreter || is_in("yappi_rs") || is_in("lib-dynload") && waits
    };
    let nudged = nudge::first_thread(process, is_pythons);
    Ok(nudged.is_some_and(|it| !matches!(it, Activity::Semaphore { .. })))
}

/// Takes back a `sys.remote_exec` of this script that has not begun, lest it run during a recording.
pub fn withdraw(process: &Process, script: &Path) -> Result<()> {
    withdraw_request(&runtime(process)?, script);
    Ok(())
}

/// A thread can be borrowed to load a library if it is blocked in one of these system calls, or runs
/// outside this code, where it might hold the allocator's or the loader's locks.
pub fn borrowing_rules(process: &Process) -> Result<(Vec<i64>, Vec<Range<usize>>)> {
    let names = ["libc.", "libc-", "ld-", "libpthread", "libdl"];
    let has_locks = |code: &Mapping| code.file_name().contains("malloc") || code.is_named(&names);
    let code = process.mappings()?.into_iter().filter(|it| it.is_code && has_locks(it));
    Ok((WAITING_CALLS.iter().map(|it| it.0).collect(), code.map(|it| it.addresses).collect()))
}
