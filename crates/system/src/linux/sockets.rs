//! Unix sockets in the abstract namespace, which leave no file behind.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use libc::{SO_PEERCRED, SOL_SOCKET};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::file::Opened;

pub fn bind(name: &str) -> io::Result<UnixListener> {
    let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.set_nonblocking(true).map(|()| socket)
}

/// `None` on a timeout or a signal.
pub fn accept(socket: &UnixListener, timeout: Duration) -> Option<UnixStream> {
    let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.try_into().ok().as_ref());
    socket.accept().ok().map(|(stream, _)| stream)
}

/// A stream that waits outside its descriptor table, so that a stalled peer holds nobody else up.
pub struct Connection {
    stream: Opened<UnixStream>,
    /// The timeout of each call.
    timeout: Duration,
}

impl Connection {
    pub fn to(name: &str, timeout: Duration) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = || Ok(socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?.into());
        let connection = Self { stream: Opened::by(open)?, timeout };
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        connection.retrying(|stream| Ok(connect(stream, &address)?))?;
        Ok(connection)
    }

    pub fn peer(&self) -> io::Result<Peer> {
        self.stream.with(Peer::of)
    }

    fn retrying<R: Send>(
        &self,
        mut call: impl FnMut(&UnixStream) -> io::Result<R> + Send,
    ) -> io::Result<R> {
        let mut waited = Duration::ZERO;
        loop {
            match self.stream.with(&mut call) {
                Err(it) if it.kind() == io::ErrorKind::WouldBlock && waited < self.timeout => {}
                outcome => return outcome,
            }
            let delay = (waited / 8).max(Duration::from_micros(50));
            std::thread::sleep(delay);
            waited += delay;
        }
    }
}

impl Read for &Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retrying(|mut stream| stream.read(buffer))
    }
}

impl Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retrying(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The credentials of a socket's other end, from the kernel.
#[derive(Clone, Copy)]
pub struct Peer {
    /// Zero if the peer is outside this process's container.
    pub pid: u32,
    user: u32,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (socket, place) = (stream.as_raw_fd(), (&raw mut peer).cast());
        let mut size = size_of::<libc::ucred>() as _;
        // SAFETY: the place has that size. rustix's record cannot hold a pid of zero.
        match unsafe { libc::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, place, &mut size) } {
            0.. => Ok(Self { pid: peer.pid as u32, user: peer.uid }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Whether the peer is root, or its user is this process's real, effective and saved user.
    pub fn is_trusted(self) -> bool {
        let mut ours = [u32::MAX; 3];
        let [real, effective, saved] = &mut ours;
        // SAFETY: all three places are valid.
        unsafe { libc::getresuid(real, effective, saved) };
        self.user == 0 || ours == [self.user; 3]
    }
}
