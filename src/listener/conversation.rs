//! One request and its answer, through our own descriptor table. It needs no GIL.

use std::io;
use std::time::Duration;

use yrs_model::{Result, format};
use yrs_system::linux::process::Process;
use yrs_system::linux::sockets::{Connection, Peer};
use yrs_views::dump::RemoteSnapshot;

use super::sessions::ClientSessions;
use super::wire::{self, Fetch, Greeting, Reply, Request, Ticket, Window};
use crate::hook::control::dumping;
use crate::hook::cpython::remote::{self, Runtime};

/// The timeout of each step that depends on the client.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The same timeout, while the program's exit is waiting.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Anyone may have bound a socket of that name, so nothing is sent before the peer's credentials are checked.
fn greet(ticket: Ticket, timeout: Duration) -> io::Result<(Connection, Peer)> {
    let stream = Connection::to(&ticket.socket_name(), timeout)?;
    let peer = stream.peer()?;
    if !peer.is_trusted() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    wire::send(&stream, &Greeting { version: wire::VERSION, serial: ticket.serial })?;
    Ok((stream, peer))
}

pub fn answer(ticket: Ticket, sessions: &ClientSessions) -> io::Result<()> {
    let ((stream, peer), client) = (greet(ticket, TIMEOUT)?, ticket.client);
    let reply = match wire::receive(&stream, wire::LONGEST_REQUEST)? {
        Request::RemoteSnapshot { with_tasks } => {
            snapshot(with_tasks).map_or_else(refusal, Reply::RemoteSnapshot)
        }
        Request::Records { with_suspended } => {
            dumping::records(with_suspended).map_or_else(refusal, Reply::Records)
        }
        Request::Begin(wishes) => Reply::Phase(sessions.begin(client, peer.pid, wishes)),
        Request::Window(fetch) => match sessions.window(client, fetch) {
            Some(window) => return send_window(&stream, window),
            None => Reply::Phase(sessions.phase(client)),
        },
        Request::End => {
            sessions.end(client);
            Reply::Phase(sessions.phase(client))
        }
        Request::Phase => Reply::Phase(sessions.phase(client)),
    };
    wire::send(&stream, &reply)
}

/// At exit, sends a client the work that it has yet to fetch.
pub fn send_exit_window(client: u64, sessions: &ClientSessions) -> io::Result<()> {
    let (stream, _) = greet(Ticket { client, serial: Ticket::AT_EXIT }, EXIT_TIMEOUT)?;
    sessions.window(client, Fetch::Last).map_or(Ok(()), |window| send_window(&stream, window))
}

fn refusal(error: impl ToString) -> Reply {
    Reply::Refusal(error.to_string())
}

fn snapshot(with_tasks: bool) -> io::Result<RemoteSnapshot> {
    let runtime =
        Runtime::own().ok_or_else(|| io::Error::other("its Python does not export _PyRuntime"))?;
    remote::snapshot(&Process::own()?, &runtime, with_tasks)
}

fn send_window(stream: &Connection, window: Result<Window>) -> io::Result<()> {
    match window.and_then(|it| Ok((format::to_bytes(&it.profile)?, it))) {
        Ok((bytes, Window { length, has_lapsed, forks, .. })) => {
            let nanoseconds = length.as_nanos() as u64;
            wire::send(stream, &Reply::Window { nanoseconds, has_lapsed, forks })?;
            wire::send_bytes(stream, &bytes)
        }
        Err(error) => wire::send(stream, &refusal(error)),
    }
}
