//! One snapshot of a process: through its listener if that answers, and otherwise from outside.

use std::time::Duration;

use yrs_model::Result;
use yrs_system::linux::process::Process;
use yrs_views::dump::{Dump, Records, RemoteSnapshot, ThreadActivity};

use super::channel::{Channel, about};
use super::injection;
use crate::hook::cpython::remote;
use crate::listener::wire::{Reply, Request};

const TIMEOUT: Duration = Duration::from_millis(500);
const MAX_WORKERS: usize = 64;
const NOT_RECORDED: &str = "it is not being recorded; it is while `yrs top` or `yrs attach` runs";
const NOT_LISTENING: &str = "no profiler in it answers; start it with `yrs run --children`, or dump it while `yrs top` runs";

fn from_outside(process: &Process, with_tasks: bool) -> Result<RemoteSnapshot> {
    let snapshot = remote::snapshot(process, &injection::runtime(process)?, with_tasks);
    snapshot.map_err(|error| about(process, format_args!("could not be read: {error}")))
}

fn records(channel: &mut Channel, with_suspended: bool) -> Result<Option<Records>> {
    match channel.ask(Request::Records { with_suspended }, TIMEOUT)? {
        Reply::Records(records) => Ok(records),
        _ => Err(channel.unexpected_reply()),
    }
}

/// Without `with_tasks`, it has only the tasks that have had a recorded step, which cost less to read.
pub fn from_inside(channel: &mut Channel, with_tasks: bool) -> Result<Dump> {
    let before = records(channel, with_tasks)?;
    let snapshot = match channel.ask(Request::RemoteSnapshot { with_tasks }, TIMEOUT) {
        // A process that has changed its user may not ask the kernel about its own threads, but root may.
        Ok(Reply::RemoteSnapshot(own))
            if own.iter().any(|it| it.doing == ThreadActivity::Blocked) =>
        {
            from_outside(&channel.process, with_tasks).unwrap_or(own)
        }
        Ok(Reply::RemoteSnapshot(own)) => own,
        Ok(_) => return Err(channel.unexpected_reply()),
        Err(error) => from_outside(&channel.process, with_tasks).or(Err(error))?,
    };
    let dump = Dump::new(snapshot, before.zip(records(channel, true)?).map(Into::into));
    Ok(Dump { pid: channel.process.pid(), ..dump })
}

fn of_one(process: Process, keeps_arguments: bool) -> Result<Dump> {
    let mut channel = Channel::to(process)?;
    let is_listening = !channel.process.is_stopped() && channel.is_listening(false);
    let inside = is_listening.then(|| from_inside(&mut channel, true));
    let process = &channel.process;
    let outside = || from_outside(process, true).map(|snapshot| Dump::new(snapshot, None));
    let (why, mut dump) = match inside {
        Some(Ok(dump)) => (NOT_RECORDED.into(), dump),
        Some(Err(error)) => (error.to_string(), outside().or(Err(error))?),
        None if process.is_stopped() => ("it is stopped".into(), outside()?),
        None => (NOT_LISTENING.into(), outside()?),
    };
    if dump.threads.is_empty() {
        return Err(about(process, "has no interpreter running: it is starting or ending"));
    }
    (dump.pid, dump.command) = (process.pid(), injection::command(process, keeps_arguments));
    if !dump.is_recording {
        dump.notes.push(format!("there are no times, tags or greenlets, since {why}"));
    }
    if dump.threads.iter().any(|it| it.doing == ThreadActivity::Blocked) {
        let note = "only root may ask what its threads are blocked in, so no deadlock can be found";
        dump.notes.push(note.into());
    }
    Ok(dump)
}

pub fn take(process: Process, keeps_arguments: bool, follows_children: bool) -> Result<Dump> {
    let workers = if follows_children { injection::workers(&process) } else { Vec::new() };
    let mut dump = of_one(process, keeps_arguments)?;
    for &pid in workers.iter().take(MAX_WORKERS) {
        // A worker that has ended meanwhile is no loss.
        let Ok(worker) = Process::open(pid) else { continue };
        match of_one(worker, keeps_arguments) {
            Ok(found) => dump.workers.push(found),
            Err(error) => dump.notes.push(format!("a child is left out: {error}")),
        }
    }
    if let count @ 1.. = workers.len().saturating_sub(MAX_WORKERS) {
        dump.notes
            .push(format!("{count} more children are left out; each can be dumped by itself"));
    }
    Ok(dump)
}
