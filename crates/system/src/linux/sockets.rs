//! Local sockets whose names are no files, and vanish with them.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use crate::file::Opened;

fn checked(status: i32) -> io::Result<i32> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

pub fn bind(name: &str) -> io::Result<UnixListener> {
    let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.set_nonblocking(true).map(|()| socket)
}

/// `None` if nobody has come in that time, or a signal has.
pub fn accept(socket: &UnixListener, timeout: Duration) -> Option<UnixStream> {
    let mut wanted = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one valid record.
    unsafe { libc::poll(&mut wanted, 1, timeout.as_millis().try_into().unwrap_or(i32::MAX)) };
    socket.accept().ok().map(|(stream, _)| stream)
}

/// A stream that waits outside its descriptor table, so that a stalled peer holds nobody else up.
pub struct Connection {
    stream: Opened<UnixStream>,
    /// For each call.
    patience: Duration,
}

impl Connection {
    pub fn to(name: &str, patience: Duration) -> io::Result<Self> {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: a new descriptor is nobody else's.
        let open = || unsafe {
            Ok(UnixStream::from_raw_fd(checked(libc::socket(libc::AF_UNIX, kind, 0))?))
        };
        let connection = Self { stream: Opened::by(open)?, patience };
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
        let path = address.sun_path[1..].iter_mut().zip(name.bytes());
        let length =
            size_of::<libc::sa_family_t>() + 1 + path.map(|(to, it)| *to = it as _).count();
        // SAFETY: the address is at least that long.
        connection.patiently(|stream| unsafe {
            checked(libc::connect(stream.as_raw_fd(), (&raw const address).cast(), length as _))
        })?;
        Ok(connection)
    }

    pub fn peer(&self) -> io::Result<Peer> {
        self.stream.with(Peer::of)
    }

    fn patiently<R: Send>(
        &self,
        mut call: impl FnMut(&UnixStream) -> io::Result<R> + Send,
    ) -> io::Result<R> {
        let mut waited = Duration::ZERO;
        loop {
            match self.stream.with(&mut call) {
                Err(it) if it.kind() == io::ErrorKind::WouldBlock && waited < self.patience => {}
                outcome => return outcome,
            }
            let nap = (waited / 8).max(Duration::from_micros(50));
            std::thread::sleep(nap);
            waited += nap;
        }
    }
}

impl Read for &Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.read(buffer))
    }
}

impl Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn set_timeout(stream: &UnixStream, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))
}

/// Who is at the other end, by the kernel's word.
#[derive(Clone, Copy)]
pub struct Peer {
    /// Zero if it is outside this process's container.
    pub pid: u32,
    user: u32,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        let (mut peer, mut size) =
            (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
        let (socket, place) = (stream.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: the place has that size.
        checked(unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
        })?;
        Ok(Self { pid: peer.pid as u32, user: peer.uid })
    }

    /// Whether it is root, or this process could do nothing that its user cannot.
    pub fn is_trusted(self) -> bool {
        let mut ours = [u32::MAX; 3];
        let [real, effective, saved] = &mut ours;
        // SAFETY: all three places are valid.
        unsafe { libc::getresuid(real, effective, saved) };
        self.user == 0 || ours == [self.user; 3]
    }
}
