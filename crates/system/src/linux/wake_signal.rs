//! Wakes one thread of a process, and hands it a number.
//!
//! The signal goes to that thread alone, which blocks it and waits for it. So it needs no handler, file or
//! descriptor, and the kernel lets only the same user or root send it.

use std::ffi::{CStr, c_int};
use std::io;
use std::time::Duration;

use crate::signals::set_of;

/// The name by which clients find the waiting thread.
pub const THREAD_NAME: &CStr = c"yrs:doorbell";
/// Near the top of the real-time signals, and below those that Valgrind and Java take.
const SIGNAL: c_int = 61;
/// Sent in `si_errno`, to tell a wake signal from the program's own use of the signal. The process may have an
/// earlier release, which would be killed by a signal that lacked this.
const MARK: c_int = 0x0079_7273;
/// Sent in `si_code` for the same purpose, since qemu clears `si_errno`. The kernel uses this code only inside `execve`.
/// A code of our own would not do: qemu leaves the record's padding unset, which the kernel then refuses.
const CODE: c_int = libc::SI_DETHREAD;

/// The kernel's record of a queued signal.
#[repr(C)]
#[derive(Default)]
struct Queued {
    signal: c_int,
    mark: c_int,
    code: c_int,
    _sender: u64,
    value: u64,
    _rest: [u64; 12],
}

const _: () = assert!(size_of::<Queued>() == size_of::<libc::siginfo_t>());

pub fn send(pid: u32, thread: u32, value: u64) -> io::Result<()> {
    let queued = Queued { signal: SIGNAL, mark: MARK, code: CODE, value, ..Queued::default() };
    // SAFETY: the record has the size that the kernel reads.
    match unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, thread, SIGNAL, &queued) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Returns the number that was sent. The calling thread must have the signal blocked. May return early.
pub fn wait(timeout: Duration) -> Option<u64> {
    let (tv_sec, tv_nsec) = (timeout.as_secs().min(86_400) as _, timeout.subsec_nanos().into());
    let (timeout, mut queued) = (libc::timespec { tv_sec, tv_nsec }, Queued::default());
    // SAFETY: the set is valid, and the record has the size and alignment that the kernel fills.
    let signal = unsafe { libc::sigtimedwait(&set_of(SIGNAL), (&raw mut queued).cast(), &timeout) };
    let is_ours = queued.mark == MARK || queued.code == CODE;
    if signal == SIGNAL && !is_ours {
        // SAFETY: the signal was meant for the program. The kernel takes back only a queued one's record.
        unsafe {
            if libc::syscall(libc::SYS_rt_sigqueueinfo, std::process::id(), SIGNAL, &queued) != 0 {
                libc::kill(libc::getpid(), SIGNAL);
            }
        }
        // It is now pending for the program to take, and waiting again would take it back.
        std::thread::sleep(Duration::from_millis(20));
    }
    is_ours.then_some(queued.value)
}
