//! Stops the threads of a process that is ending, by holding each in a signal handler. All of it is
//! signal-safe.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, open};

use super::signals::{self, Interrupted};
use super::{threads, timers};
use crate::folders;

/// Few programs block this signal, and several pending instances count as one.
const FREEZE: c_int = libc::SIGURG;

static HOLD: OnceLock<fn(Interrupted)> = OnceLock::new();

/// Sets what a stopped thread does. Only the first function given counts.
pub fn prepare(hold: fn(Interrupted)) {
    let _ = HOLD.set(hold);
}

extern "C" fn handle(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the record and the context are the kernel's.
    let (info, interrupted) = unsafe { (&*info, signals::interrupted(context)) };
    signals::keeping_errno(|| {
        timers::delete(info);
        if let Some(hold) = HOLD.get() {
            hold(interrupted);
        }
    });
}

/// Stops every other thread that does not block the signal.
pub fn stop_others() {
    signals::install(FREEZE, handle);
    let (pid, caller) = (std::process::id(), threads::id());
    let _ = folders::for_each_number(c"/proc/self/task", |thread| {
        if thread != caller {
            // SAFETY: the signal goes to a thread of this process, which has our handler.
            unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, FREEZE) };
        }
    });
}

/// Has the calling thread stopped again after `delay`, and returns whether that could be arranged.
pub fn stop_again_after(delay: Duration) -> bool {
    // A signal that came while the thread was held would stop it at once, and leave the timer's signal to do
    // the same the next time.
    signals::drop_pending(FREEZE);
    timers::send_after(FREEZE, Some(threads::id()), delay)
}

/// Whether a thread is waiting for something other than a processor or a disk.
pub fn is_asleep(thread: u32) -> Option<bool> {
    let (mut path, mut status) = ([0; 48], [0_u8; 64]);
    write!(&mut path[..], "/proc/self/task/{thread}/stat").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    // procfs would allocate.
    let file = open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    rustix::io::read(file, &mut status).ok()?;
    let name_end = status.iter().rposition(|&byte| byte == b')')?;
    Some(*status.get(name_end + 2)? == b'S')
}
