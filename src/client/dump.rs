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
const MAX_WORKERS_NAMED: usize = 16;
const NOT_RECORDED: &str = "it is not being recorded; it is while `yrs top` or `yrs attach` runs";
const NOT_LISTENING: &str =
    "it does not listen; `yrs run` makes a program listen, and with `--children` its workers";

fn from_outside(process: &Process) -> Result<RemoteSnapshot> {
    let snapshot = remote::snapshot(process, &injection::runtime(process)?);
    snapshot.map_err(|error| about(process, format_args!("could not be read: {error}")))
}

fn records(channel: &mut Channel, with_suspended: bool) -> Result<Option<Records>> {
    match channel.ask(Request::Records { with_suspended }, TIMEOUT)? {
        Reply::Records(records) => Ok(records),
        _ => Err(channel.unexpected_reply()),
    }
}

pub fn from_inside(channel: &mut Channel) -> Result<Dump> {
    let before = records(channel, false)?;
    let snapshot = match channel.ask(Request::RemoteSnapshot, TIMEOUT) {
        // A process that has changed its user may not ask the kernel about its own threads, but root may.
        Ok(Reply::RemoteSnapshot(own))
            if own.iter().any(|it| it.doing == ThreadActivity::Blocked) =>
        {
            from_outside(&channel.process).unwrap_or(own)
        }
        Ok(Reply::RemoteSnapshot(own)) => own,
        Ok(_) => return Err(channel.unexpected_reply()),
        Err(error) => from_outside(&channel.process).or(Err(error))?,
    };
    let dump = Dump::new(snapshot, before.zip(records(channel, true)?).map(Into::into));
    Ok(Dump { pid: channel.process.pid(), ..dump })
}

pub fn take(process: Process, keeps_arguments: bool) -> Result<Dump> {
    let mut channel = Channel::to(process)?;
    let is_listening = !channel.process.is_stopped() && channel.is_listening(false);
    let inside = is_listening.then(|| from_inside(&mut channel));
    let process = &channel.process;
    let outside = || from_outside(process).map(|snapshot| Dump::new(snapshot, None));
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
        dump.notes.push(format!("there are no times, tags or tasks, since {why}"));
    }
    if dump.threads.iter().any(|it| it.doing == ThreadActivity::Blocked) {
        let note = "only root may ask what its threads are blocked in, so no deadlock can be found";
        dump.notes.push(note.into());
    }
    let workers: Vec<_> = injection::workers(process).iter().map(u32::to_string).collect();
    if !workers.is_empty() {
        let more = if workers.len() > MAX_WORKERS_NAMED { " and more" } else { "" };
        let named = workers[..workers.len().min(MAX_WORKERS_NAMED)].join(", ");
        let note = "it has started other Pythons, which have dumps of their own";
        dump.notes.push(format!("{note}: {named}{more}"));
    }
    Ok(dump)
}
