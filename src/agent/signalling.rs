//! The builtins through which a process can send itself a fatal signal.
//!
//! Without the profiler the call would never return. So the sender must not run on, even for the moment that
//! our handler takes to stop it.

use std::ffi::CStr;

use yrs_system::linux::delivery::Receivers;
use yrs_system::processes;
use yrs_system::signals::Signal;

use super::arguments::number;
use super::saver::complete_ending;
use crate::hook::cpython::intercept::{Call, Interceptor};

pub const INTERCEPTORS: [(&CStr, &CStr, Interceptor); 3] = [
    (c"posix", c"kill", |call| to_process(call, number(call, 0, ""))),
    (c"posix", c"killpg", |call| to_process(call, number(call, 0, "").map(i128::wrapping_neg))),
    (c"_signal", c"pthread_kill", to_thread),
];

/// The signal that a call sends, if that would end this process through our handler.
fn fatal_signal(call: &Call<'_>) -> Option<i32> {
    let signal = Signal::numbered(number(call, 1, "")?.try_into().ok()?)?;
    (signal.is_caught_by_us() && !processes::is_init()).then_some(signal.number)
}

fn send(call: &Call<'_>, receivers: Option<Receivers>) {
    if let Some(receivers) = call.proceed().and(receivers) {
        receivers.wait();
    }
    // The handler lets a thread run on in case it has a lock that the save needs. This one has none.
    complete_ending();
}

/// `target` is as `kill` reads it.
fn to_process(call: &Call<'_>, target: Option<i128>) {
    if target.is_some_and(processes::includes_us) {
        send(call, fatal_signal(call).and_then(Receivers::in_process));
    }
}

#[allow(unsafe_code)]
fn to_thread(call: &Call<'_>) {
    if let Some((ident, signal)) = number(call, 0, "").zip(fatal_signal(call)) {
        // SAFETY: the call is about to give the same ident to `pthread_kill`, which asks as much of it.
        send(call, unsafe { Receivers::thread(ident as u64, signal) });
    }
}
