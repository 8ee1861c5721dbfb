//! Has the kernel send a signal a little later. All of it is signal-safe. Only Linux has the calls.
//!
//! Each timer counts against a limit that all of the user's processes share, so whoever takes its
//! signal must [`delete`] it.

use std::ffi::c_int;
use std::time::Duration;

/// The address is the value that our timers' signals carry.
static MARK: u8 = 0;

/// Sends to this process, or to one thread of it. Returns whether the timer was set.
pub fn send_after(number: c_int, thread: Option<u32>, delay: Duration) -> bool {
    // SAFETY: zeroed records are valid, and each outlives the call that is given it.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, c_int) = (std::mem::zeroed(), 0);
        event.sigev_notify = thread.map_or(libc::SIGEV_SIGNAL, |_| libc::SIGEV_THREAD_ID);
        (event.sigev_signo, event.sigev_notify_thread_id) = (number, thread.unwrap_or(0) as c_int);
        event.sigev_value.sival_ptr = (&raw const MARK).cast_mut().cast();
        let mut time: libc::itimerspec = std::mem::zeroed();
        time.it_value.tv_sec = delay.as_secs() as _;
        time.it_value.tv_nsec = delay.subsec_nanos().max(1) as _;
        let (clock, old) = (libc::CLOCK_MONOTONIC, std::ptr::null_mut::<libc::itimerspec>());
        libc::syscall(libc::SYS_timer_create, clock, &raw mut event, &raw mut timer) == 0
            && libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const time, old) == 0
    }
}

/// Deletes the timer that has sent this signal, if it is one of ours.
pub fn delete(info: &libc::siginfo_t) {
    // SAFETY: a timer's signal has a value, and has the timer's id where others have the sender's.
    unsafe {
        if info.si_code == libc::SI_TIMER && std::ptr::addr_eq(info.si_value().sival_ptr, &MARK) {
            libc::syscall(libc::SYS_timer_delete, info.si_pid());
        }
    }
}
