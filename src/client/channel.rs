//! Requests to one process that listens.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use yrs_model::{Error, Result, format};
use yrs_system::clock::Instant;
use yrs_system::linux::process::Process;
use yrs_system::linux::sockets::{self, Peer};
use yrs_system::linux::wake_signal;

use crate::listener::wire::{self, Fetch, Greeting, Phase, Reply, Request, Ticket, Window};

/// A wake signal is lost if the background thread is paused for a fork.
const SIGNAL_AGAIN_AFTER: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The timeout for each part of a reply, which may be a large profile that is still being put together.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub fn about(process: &Process, what: impl std::fmt::Display) -> Error {
    Error::Usage(format!("process {} {what}", process.pid()))
}

/// Opens a process that is alive, and that this user may signal.
pub fn open(pid: u32) -> Result<Process> {
    let missing =
        || Error::Usage(format!("there is no process {pid}; `pgrep -af python` lists the Pythons"));
    let process = Process::open(pid).ok().filter(Process::is_alive).ok_or_else(missing)?;
    match process.may_be_signalled() {
        true => Ok(process),
        false => Err(about(&process, "belongs to another user; run this as that user, or as root")),
    }
}

/// Opens the same process again, and never another that has taken its id.
pub fn reopen(process: &Process) -> Result<Process> {
    let reopened = open(process.pid()).ok().filter(|_| process.is_alive());
    reopened.ok_or_else(|| about(process, "has ended"))
}

/// A window, or the session's phase if that has no window to give.
type Fetched = std::result::Result<Window, Phase>;

pub struct Channel {
    pub process: Process,
    socket: UnixListener,
    ticket: Ticket,
    listener_thread: Option<u32>,
    /// The window that the process sent as it exited.
    pub exit_window: Option<Window>,
    /// Whether the last window that was asked for may have been taken, and has not arrived.
    pub has_lost_a_window: bool,
}

impl Channel {
    pub fn to(process: Process) -> Result<Self> {
        let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let client = (random >> (64 - Ticket::CLIENT_BITS)).max(1);
        let ticket = Ticket { client, serial: Ticket::AT_EXIT };
        let socket = sockets::bind(&ticket.socket_name())?;
        Ok(Self {
            process,
            socket,
            ticket,
            listener_thread: None,
            exit_window: None,
            has_lost_a_window: false,
        })
    }

    pub fn has_listener(&mut self) -> bool {
        let known = self.listener_thread.filter(|&thread| self.process.is_listener(thread));
        self.listener_thread = known.or_else(|| self.process.listener_thread());
        self.listener_thread.is_some()
    }

    /// A connection from the process, and the serial number that it greets with.
    fn accept(&self, timeout: Duration) -> Result<Option<(UnixStream, u16)>> {
        let is_from_process =
            |stream: &UnixStream| Peer::of(stream).is_ok_and(|it| it.pid == self.process.pid());
        let Some(stream) = sockets::accept(&self.socket, timeout).filter(is_from_process) else {
            return Ok(None);
        };
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let mismatch = "has another release of yappi_rs; use the yrs that came with that";
        match wire::receive(&stream, wire::LONGEST_REQUEST) {
            Ok(Greeting { version: wire::VERSION, serial }) => Ok(Some((stream, serial))),
            Ok(_) => Err(about(&self.process, mismatch)),
            Err(_) => Ok(None),
        }
    }

    /// As [`Self::accept`], but stores a window that an exiting process sends unasked.
    pub fn listen(&mut self, timeout: Duration) -> Result<Option<(UnixStream, u16)>> {
        match self.accept(timeout)? {
            Some((stream, Ticket::AT_EXIT)) => {
                self.exit_window = self.receive_window(&stream).ok().and_then(|it| it.ok());
                Ok(None)
            }
            other => Ok(other),
        }
    }

    fn call(&mut self, request: Request, timeout: Duration) -> Result<UnixStream> {
        self.ticket.serial = self.ticket.serial.checked_add(1).unwrap_or(1);
        let (began, mut sent_at) = (Instant::now(), None::<Instant>);
        while began.elapsed() < timeout && self.exit_window.is_none() {
            if sent_at.is_none_or(|it| it.elapsed() > SIGNAL_AGAIN_AFTER)
                && !self.process.is_stopped()
                && self.has_listener()
                && let Some(thread) = self.listener_thread
            {
                let sent = wake_signal::send(self.process.pid(), thread, self.ticket.number());
                sent_at = sent.is_ok().then(Instant::now);
            }
            match self.listen(POLL_INTERVAL)? {
                Some((stream, serial))
                    if serial == self.ticket.serial && wire::send(&stream, &request).is_ok() =>
                {
                    return Ok(stream);
                }
                None if !self.process.is_alive() => break,
                _ => {}
            }
        }
        Err(self.no_answer())
    }

    fn no_answer(&mut self) -> Error {
        let (has_listener, process) = (self.has_listener(), &self.process);
        let pid = process.pid();
        let reason = if !process.is_alive() || self.exit_window.is_some() {
            "has ended"
        } else if process.is_stopped() {
            &format!("is stopped; let it go on first, as with `kill -CONT {pid}`")
        } else if !has_listener {
            "no longer lets yrs in"
        } else if process.has_other_namespace("net") {
            &format!("has a network of its own; run this inside it, or under `nsenter -n -t {pid}`")
        } else if !process.would_trust_caller() {
            "has changed its user only in part, and answers none but root; run this as root"
        } else if process.has_other_namespace("user") {
            &format!(
                "has users of its own, and does not know this one; run this under `nsenter -U -t {pid}`"
            )
        } else {
            "has not answered yrs in time; try again"
        };
        about(process, reason)
    }

    fn reply(&self, stream: &UnixStream) -> Result<Reply> {
        match wire::receive(stream, wire::LONGEST_REPLY) {
            Ok(Reply::Refusal(reason)) => {
                Err(about(&self.process, format_args!("could not be read: {reason}")))
            }
            Ok(reply) => Ok(reply),
            Err(error) => Err(about(&self.process, format_args!("broke off its answer: {error}"))),
        }
    }

    pub fn ask(&mut self, request: Request, timeout: Duration) -> Result<Reply> {
        let stream = self.call(request, timeout)?;
        self.reply(&stream)
    }

    pub fn phase(&mut self, request: Request, timeout: Duration) -> Result<Phase> {
        match self.ask(request, timeout)? {
            Reply::Phase(phase) => Ok(phase),
            _ => Err(self.unexpected_reply()),
        }
    }

    pub fn unexpected_reply(&self) -> Error {
        about(&self.process, "gave an answer that makes no sense")
    }

    pub fn window(&mut self, fetch: Fetch, timeout: Duration) -> Result<Fetched> {
        self.has_lost_a_window = false;
        let stream = self.call(Request::Window(fetch), timeout)?;
        let window = self.receive_window(&stream);
        self.has_lost_a_window = window.is_err();
        window
    }

    fn receive_window(&self, stream: &UnixStream) -> Result<Fetched> {
        match self.reply(stream)? {
            Reply::Window { nanoseconds, has_lapsed, forks } => {
                let bytes = wire::receive_bytes(stream, wire::LONGEST_REPLY)?;
                let length = Duration::from_nanos(nanoseconds);
                Ok(Ok(Window { profile: format::from_bytes(&bytes)?, length, has_lapsed, forks }))
            }
            Reply::Phase(phase) => Ok(Err(phase)),
            _ => Err(self.unexpected_reply()),
        }
    }

    /// Whether the process has a listener, allowing time for one that is starting or is paused for a fork.
    /// Asking restarts a temporary listener's idle time.
    pub fn is_listening(&mut self, waits_for_start: bool) -> bool {
        const START_UP: Duration = Duration::from_secs(2);
        const FORK: Duration = Duration::from_millis(60);
        let age = self.process.age().filter(|_| waits_for_start);
        let young = age.and_then(|age| START_UP.checked_sub(age));
        let deadline = Instant::now() + young.unwrap_or_default().max(FORK);
        while !self.has_listener() && Instant::now() < deadline && self.process.is_alive() {
            std::thread::sleep(POLL_INTERVAL / 2);
        }
        self.listener_thread.is_some()
            && (self.phase(Request::Phase, FORK * 5).is_ok() || self.has_listener())
    }
}
