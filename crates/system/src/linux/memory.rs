//! A process's memory, through the kernel, so that reading a wrong address fails and does no harm.

use std::io;
use std::os::unix::fs::FileExt;

use crate::descriptors::Table;
use crate::threads;

pub const WORD: usize = size_of::<usize>();

#[derive(Clone, Copy)]
pub struct Memory(u32);

impl Memory {
    pub fn of(pid: u32) -> Self {
        Self(pid)
    }

    /// The calling process's memory. The result is valid for as long as the calling thread lives.
    pub fn own() -> Self {
        Self(threads::id())
    }

    pub fn read(self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        let to = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let from = libc::iovec { iov_base: address as _, iov_len: buffer.len() };
        // SAFETY: the kernel checks the source, and the buffer has room for it.
        match usize::try_from(unsafe { libc::process_vm_readv(self.0 as _, &to, 1, &from, 1, 0) }) {
            Ok(length) if length == buffer.len() => Ok(()),
            Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
            Err(_) => match errno::errno().0 {
                libc::EPERM | libc::ENOSYS => self.read_as_file(address, buffer),
                code => Err(io::Error::from_raw_os_error(code)),
            },
        }
    }

    /// Slower than `process_vm_readv`, but a container's seccomp filter cannot forbid it.
    fn read_as_file(self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        let path = format!("/proc/{}/mem", self.0);
        // A path so short is opened without allocating.
        Table::current().run(|| std::fs::File::open(&path)?.read_exact_at(buffer, address as u64))
    }

    /// # Safety
    /// The process must have no use for the byte's value.
    pub unsafe fn clear_byte(self, address: usize) {
        let from = libc::iovec { iov_base: c"".as_ptr().cast_mut().cast(), iov_len: 1 };
        let to = libc::iovec { iov_base: address as _, iov_len: 1 };
        // SAFETY: the source is one byte that is only read, and the caller answers for the other end.
        unsafe { libc::process_vm_writev(self.0 as _, &from, 1, &to, 1, 0) };
    }

    pub fn array<const LENGTH: usize>(self, address: usize) -> Option<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.read(address, &mut bytes).ok().map(|()| bytes)
    }

    /// `None` for a length that can only have come from memory that was reused.
    pub fn bytes(self, address: usize, length: usize) -> Option<Vec<u8>> {
        const LONGEST: usize = 4 << 20;
        let mut bytes = (length <= LONGEST).then(|| vec![0; length])?;
        self.read(address, &mut bytes).ok().map(|()| bytes)
    }

    pub fn word(self, address: usize) -> Option<usize> {
        self.array(address).map(usize::from_ne_bytes)
    }

    pub fn words(self, address: usize, count: usize) -> Option<Vec<usize>> {
        let bytes = self.bytes(address, count.checked_mul(WORD)?)?;
        Some(bytes.as_chunks().0.iter().map(|&it| usize::from_ne_bytes(it)).collect())
    }
}
