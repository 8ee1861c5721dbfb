//! What a client and a process say to each other.
//!
//! The process connects and greets. The client makes one [`Request`], and gets one [`Reply`].

use std::io::{self, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use yrs_model::Profile;
use yrs_views::dump::{Records, RemoteSnapshot};

use crate::hook::control::remote::Wishes;

/// Raise this when any of these types changes. It is the first value sent.
pub const VERSION: u32 = 4;
pub const LONGEST_REQUEST: u64 = 64;
pub const LONGEST_REPLY: u64 = 1 << 32;

/// The number that comes with a wake signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    /// A random number that names the client's socket and its session.
    pub client: u64,
    /// Tells the answer to this request from a late answer to an earlier one.
    pub serial: u16,
}

impl Ticket {
    /// The serial number under which a process that is exiting sends its last window unasked.
    pub const AT_EXIT: u16 = 0;
    pub const CLIENT_BITS: u32 = 48;

    pub fn from_number(number: u64) -> Self {
        Self { client: number >> 16, serial: number as u16 }
    }

    pub fn number(self) -> u64 {
        self.client << 16 | u64::from(self.serial)
    }

    pub fn socket_name(self) -> String {
        format!("yappi_rs.client.{:012x}", self.client)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub version: u32,
    pub serial: u16,
}

/// All that can be asked of a process.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    RemoteSnapshot {
        with_tasks: bool,
    },
    Records {
        with_suspended: bool,
    },
    /// Begins a client session, unless there is one.
    Begin(Wishes),
    /// The work since the last window.
    Window(Fetch),
    End,
    Phase,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fetch {
    /// The work of a web request that has no route yet is left for a later window, where it has its tag.
    Routed,
    /// Such work is included now, untagged.
    All,
    /// As `All`, and calls that are still open are counted as open.
    Last,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Waiting for the GIL.
    Starting,
    Recording,
    /// The client was silent for too long. What was recorded can still be had.
    Lapsed,
    Ending,
    Over,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    RemoteSnapshot(RemoteSnapshot),
    Records(Option<Records>),
    Phase(Phase),
    /// A profile follows as a message of its own.
    Window {
        nanoseconds: u64,
        has_lapsed: bool,
        /// How often the process has forked since the window before.
        forks: u32,
    },
    Refusal(String),
}

/// A client's share of the recording since its previous fetch: a [`Reply::Window`] with its profile.
pub struct Window {
    pub profile: Profile,
    pub length: Duration,
    pub has_lapsed: bool,
    pub forks: u32,
}

pub fn send_bytes(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&(bytes.len() as u64).to_le_bytes())?;
    stream.write_all(bytes)
}

pub fn receive_bytes(mut stream: impl Read, longest: u64) -> io::Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    stream.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    match length <= longest && stream.take(length).read_to_end(&mut bytes)? as u64 == length {
        true => Ok(bytes),
        false => Err(io::ErrorKind::InvalidData.into()),
    }
}

pub fn send(stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    send_bytes(stream, &rmp_serde::to_vec(message).map_err(io::Error::other)?)
}

pub fn receive<T: DeserializeOwned>(stream: impl Read, longest: u64) -> io::Result<T> {
    let bytes = receive_bytes(stream, longest)?;
    let mut reader = rmp_serde::Deserializer::from_read_ref(&bytes);
    reader.set_max_depth(32);
    T::deserialize(&mut reader).map_err(io::Error::other)
}
