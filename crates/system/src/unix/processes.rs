//! This process and others.

use std::ffi::c_int;

pub const CAN_REPLACE_ITSELF: bool = true;

/// One that has ended and has not been waited for is not.
pub fn is_alive(pid: u32) -> bool {
    // SAFETY: signal zero is not sent.
    if unsafe { libc::kill(pid as libc::pid_t, 0) } != 0 {
        return std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM);
    }
    !is_zombie(pid)
}

fn is_zombie(pid: u32) -> bool {
    if let Ok(status) = crate::file::read(format!("/proc/{pid}/stat")) {
        // A first thread that has ended before the others looks the same, but for their number.
        let fields = status.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        let mut fields = fields.trim_ascii().split(|&byte| byte == b' ');
        return fields.next() == Some(b"Z") && fields.nth(16) == Some(b"1");
    }
    // Without /proc, our own child can be asked after, and macOS gives a zombie no group.
    // SAFETY: the call has no preconditions.
    peek_at_child(libc::P_PID, pid) == Some(true) || unsafe { libc::getpgid(pid as _) } < 0
}

/// Whether it has ended, without taking its status from the program. `None` if there is no such child.
fn peek_at_child(kind: libc::idtype_t, id: u32) -> Option<bool> {
    // SAFETY: a zeroed record is valid, and is the place for the answer.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        (libc::waitid(kind, id as _, &mut info, flags) == 0).then(|| info.si_pid() != 0)
    }
}

/// Whether it has left our session, as a daemon does.
pub fn is_detached(pid: u32) -> bool {
    // SAFETY: the calls have no preconditions.
    unsafe { libc::getsid(pid as libc::pid_t) != libc::getsid(0) }
}

/// Something that changes once this process has had a child.
pub fn children_so_far() -> (bool, i64) {
    // SAFETY: a zeroed record is valid, and is the place for the answer.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    (peek_at_child(libc::P_ALL, 0).is_some(), usage.ru_minflt as _)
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
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() == 0 }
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

pub fn call_at_fork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) {
    // SAFETY: the functions are this library's, which Python never unloads.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
