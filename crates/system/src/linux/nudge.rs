//! Makes a waiting call of Python's return as it does after a signal, without there being one.
//!
//! Python then runs its pending calls, and repeats the system call.

use procfs::process::Syscall;

use super::activity::{Activity, WAITING_CALLS};
use super::process::{Mapping, Process};

/// The return address into the calling code lies within this many words of the top of the stack.
const NEAR_WORDS: usize = 64;

/// Interrupts the first thread if it is waiting in a call from code that `is_pythons` accepts. Returns what
/// it was waiting in.
pub fn first_thread(process: &Process, is_pythons: impl Fn(&Mapping) -> bool) -> Option<Activity> {
    let call = process.system_call(process.pid())?;
    let Syscall::Blocked { syscall_number, argument_registers, stack_pointer, .. } = call else {
        return None;
    };
    let activity = Activity::in_call(syscall_number, argument_registers, process.memory);
    // `signal.pause` would return.
    let is_retried = |name| !["pause", "nanosleep"].contains(&name);
    match activity {
        Activity::Sleep
        | Activity::Semaphore { .. }
        | Activity::Call(libc::SYS_restart_syscall) => {}
        Activity::Call(call) if WAITING_CALLS.iter().any(|it| it.0 == call && is_retried(it.1)) => {
        }
        _ => return None,
    }
    let mut code = process.mappings().ok()?;
    code.retain(|it| it.is_code && !it.is_named(&["libc.", "libc-", "libpthread"]));
    let stack = process.memory.words(stack_pointer as usize, NEAR_WORDS)?;
    let caller =
        stack.iter().find_map(|word| code.iter().find(|it| it.addresses.contains(word)))?;
    if !is_pythons(caller) {
        return None;
    }
    interrupt(process.pid() as _, syscall_number, stack_pointer);
    Some(activity)
}

#[cfg(target_arch = "x86_64")]
fn interrupt(thread: libc::pid_t, call: i64, stack_pointer: u64) {
    /// The kernel's own results for a call that it is going to make again.
    const TO_RESTART: [i64; 4] = [-512, -513, -514, -516];
    // SAFETY: a zeroed record is valid, and these calls touch nothing of ours but it and the status.
    // Should this process die between them, the kernel lets the thread go on.
    unsafe {
        let (mut status, mut registers) = (0, std::mem::zeroed::<libc::user_regs_struct>());
        if libc::ptrace(libc::PTRACE_SEIZE, thread, 0_usize, 0_usize) != 0 {
            return;
        }
        libc::ptrace(libc::PTRACE_INTERRUPT, thread, 0_usize, 0_usize);
        while libc::waitpid(thread, &mut status, libc::__WALL) < 0
            && errno::errno().0 == libc::EINTR
        {}
        let is_our_stop = status >> 16 == libc::PTRACE_EVENT_STOP;
        if is_our_stop
            && libc::ptrace(libc::PTRACE_GETREGS, thread, 0_usize, &raw mut registers) == 0
            && (registers.orig_rax as i64, registers.rsp) == (call, stack_pointer)
            && TO_RESTART.contains(&(registers.rax as i64))
        {
            registers.rax = -i64::from(libc::EINTR) as u64;
            libc::ptrace(libc::PTRACE_SETREGS, thread, 0_usize, &raw const registers);
        }
        // A signal that came meanwhile is handed on.
        let signal = if is_our_stop { 0 } else { libc::WSTOPSIG(status) };
        libc::ptrace(libc::PTRACE_DETACH, thread, 0_usize, signal as usize);
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn interrupt(_thread: libc::pid_t, _call: i64, _stack_pointer: u64) {}
