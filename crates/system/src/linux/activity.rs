//! What the kernel says that a thread is doing.

use procfs::process::Syscall;

use super::memory::Memory;
use super::process::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// On an unnamed semaphore, as Python's locks are.
    Semaphore {
        address: usize,
        has_timeout: bool,
    },
    /// On a mutex or a condition variable.
    Futex {
        address: usize,
    },
    /// Until a given moment, as in `time.sleep`.
    Sleep,
    /// In another system call.
    Call(i64),
    /// In a call that we may not ask about.
    Blocked,
}

/// A sample of a thread's state. A thread that gives two equal ones, and is not running, was blocked
/// throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelState {
    pub activity: Activity,
    switches: Option<u64>,
}

/// The calls that wait for something outside, none of which the C library makes under a lock that
/// starting a thread needs.
pub const WAITING_CALLS: &[(i64, &str)] = &[
    (libc::SYS_accept, "accept"),
    (libc::SYS_accept4, "accept"),
    (libc::SYS_clock_nanosleep, "nanosleep"),
    (libc::SYS_connect, "connect"),
    (libc::SYS_epoll_pwait, "epoll_wait"),
    (libc::SYS_flock, "flock"),
    (libc::SYS_nanosleep, "nanosleep"),
    (libc::SYS_ppoll, "poll"),
    (libc::SYS_pselect6, "select"),
    (libc::SYS_recvfrom, "recv"),
    (libc::SYS_recvmsg, "recv"),
    (libc::SYS_rt_sigtimedwait, "sigwait"),
    (libc::SYS_sendmsg, "send"),
    (libc::SYS_sendto, "send"),
    (libc::SYS_wait4, "wait"),
    (libc::SYS_waitid, "wait"),
    (libc::SYS_read, "read"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_epoll_wait, "epoll_wait"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_pause, "pause"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_poll, "poll"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, "select"),
];

pub fn call_name(number: i64) -> Option<&'static str> {
    let others = [
        (libc::SYS_fcntl, "fcntl"),
        (libc::SYS_fsync, "fsync"),
        (libc::SYS_futex, "futex"),
        (libc::SYS_openat, "open"),
        (libc::SYS_write, "write"),
    ];
    WAITING_CALLS.iter().chain(&others).find(|it| it.0 == number).map(|it| it.1)
}

impl KernelState {
    pub fn of(process: &Process, thread: u32) -> Option<Self> {
        let status = process.thread_status(thread)?;
        let activity = match process.system_call(thread) {
            Some(Syscall::Blocked { syscall_number: number @ 0.., argument_registers, .. }) => {
                Activity::in_call(number, argument_registers, process.memory)
            }
            None if status.field("State")?.starts_with(['S', 'D']) => Activity::Blocked,
            _ => Activity::Running,
        };
        let switches = status.field("voluntary_ctxt_switches").and_then(|it| it.parse().ok());
        Some(Self { activity, switches })
    }

    pub fn has_lasted_until(self, later: Self) -> bool {
        self == later && self.switches.is_some() && self.activity != Activity::Running
    }
}

impl Activity {
    pub(super) fn in_call(number: i64, arguments: [u64; 6], memory: Memory) -> Self {
        const UNTIL_A_MOMENT: i32 = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG;
        let [address, operation, _, timeout, ..] = arguments.map(|it| it as usize);
        let is_private_wait = operation as i32 & !libc::FUTEX_CLOCK_REALTIME == UNTIL_A_MOMENT;
        // glibc's semaphore is a value, which is zero while anyone waits, and then a count of waiters.
        let has_waiters = |word: usize| word as u32 == 0 && (1..1 << 20).contains(&(word >> 32));
        let is_semaphore = || memory.word(address).is_some_and(has_waiters);
        // A timed wait that a debugger has stopped goes on under another number.
        match number {
            libc::SYS_futex | libc::SYS_restart_syscall if is_private_wait && is_semaphore() => {
                Self::Semaphore { address, has_timeout: timeout != 0 }
            }
            libc::SYS_futex => Self::Futex { address },
            libc::SYS_restart_syscall if is_private_wait => Self::Futex { address },
            libc::SYS_clock_nanosleep if operation as i32 == libc::TIMER_ABSTIME => Self::Sleep,
            _ => Self::Call(number),
        }
    }
}
