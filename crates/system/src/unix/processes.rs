//! This process and others.
//!
//! Sessions and groups are asked of libc. Their ids are zero if they lie outside our container, which
//! rustix's `Pid` cannot hold.

use std::ffi::c_int;

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, geteuid, test_kill_process, waitid};

pub const CAN_REPLACE_ITSELF: bool = true;

pub(crate) fn pid_from(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

/// Sends no signal, and gives the error that sending one would.
pub(crate) fn try_signal(pid: u32) -> Result<(), Errno> {
    test_kill_process(pid_from(pid).ok_or(Errno::SRCH)?)
}

/// False for a zombie too.
pub fn is_alive(pid: u32) -> bool {
    try_signal(pid).map_or_else(|error| error == Errno::PERM, |()| !is_zombie(pid))
}

fn is_zombie(pid: u32) -> bool {
    #[cfg(target_os = "linux")]
    if let Ok(bytes) = crate::file::read(format!("/proc/{pid}/stat"))
        && let Ok(stat) = <procfs::process::Stat as procfs::FromRead>::from_read(&bytes[..])
    {
        // A first thread that has ended before the others is in the same state.
        return stat.state == 'Z' && stat.num_threads == 1;
    }
    // Without /proc, our own child can be asked after, and macOS gives a zombie no group.
    pid_from(pid).map(WaitId::Pid).and_then(peek_at_child) == Some(true)
        // SAFETY: the call has no preconditions.
        || unsafe { libc::getpgid(pid as _) } < 0
}

/// Whether the child has ended, without taking its status from the program. `None` if there is no such child.
fn peek_at_child(child: WaitId<'_>) -> Option<bool> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(child, options).ok().map(|status| status.is_some())
}

/// Whether the process has left our session, as a daemon does.
pub fn is_detached(pid: u32) -> bool {
    // SAFETY: the calls have no preconditions.
    unsafe { libc::getsid(pid as libc::pid_t) != libc::getsid(0) }
}

/// A value that changes once this process has had a child.
pub fn children_so_far() -> (bool, i64) {
    // SAFETY: a zeroed record is valid, and is the place for the answer.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    (peek_at_child(WaitId::All).is_some(), usage.ru_minflt as _)
}

/// Whether a signal to `pid`, as `kill` reads that, reaches this process.
#[cfg(can_listen)]
pub fn includes_us(pid: i128) -> bool {
    // SAFETY: the call has no preconditions.
    [0, std::process::id().into(), -i128::from(unsafe { libc::getpgrp() })].contains(&pid)
}

/// Whether the kernel spares this process the signals that it has no handler for.
pub fn is_init() -> bool {
    std::process::id() == 1
}

pub fn can_change_user() -> bool {
    geteuid().is_root()
}

/// Signal-safe.
pub fn exit_at_once(status: c_int) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

pub fn call_at_exit(function: extern "C" fn()) {
    // SAFETY: the function is this library's, which Python never unloads.
    unsafe { libc::atexit(function) };
}

/// Has `function` called with the status when other code ends the process without its exit functions:
/// by `_exit`, `quick_exit` or `daemon`, perhaps in a signal handler or after `vfork`. Call it before
/// the program runs. It does nothing where those cannot be interposed.
pub fn call_at_immediate_exit(function: fn(c_int)) {
    #[cfg(can_rebind)]
    super::exiting::interpose_exits(function);
    let _ = function;
}

pub fn call_at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the functions are this library's, which Python never unloads.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}
