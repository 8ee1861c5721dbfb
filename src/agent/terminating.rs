//! Windows' builtins that start a process, or decide how one is terminated. A process of the run is told before it is terminated.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use pyo3::Python;
use yrs_system::termination::{self, EndedBy};

use super::arguments::number;
use super::ending::{self, TIMEOUT};
use super::results::{HAS_HAD_CHILD, Results};
use super::saver::saver;
use crate::background::background;
use crate::hook::cpython::intercept::{Call, Interceptor};
use crate::hook::cpython::objects::wide_int;
use crate::hook::cpython::panics::contain;

/// `os.kill` sends these to a console, and terminates the process for any other number.
const CONSOLE_EVENTS: [i128; 2] = [0, 1];

/// If the process is still there after this, terminating it has failed.
const KEEP_GIL_AFTER_SAVE: Duration = Duration::from_secs(2);

pub const INTERCEPTORS: [(&CStr, &CStr, Interceptor); 4] = [
    (c"_signal", c"signal", |call| {
        let (signal, is_default) =
            (number(call, 0, ""), call.argument(1, "").and_then(|it| wide_int(&it)) == Some(0));
        if let Some((signal, _)) = signal.zip(call.proceed()) {
            termination::note_signal_action(signal, is_default);
        }
    }),
    (c"_winapi", c"CreateProcess", |_| HAS_HAD_CHILD.store(true, Relaxed)),
    (c"_winapi", c"TerminateProcess", |call| {
        let handle = number(call, 0, "").filter(|_| number(call, 1, "").is_some());
        announce(call, handle.and_then(|it| termination::pid_of(it as usize)));
    }),
    (c"nt", c"kill", |call| {
        let terminates = number(call, 1, "").is_some_and(|it| !CONSOLE_EVENTS.contains(&it));
        announce(
            call,
            number(call, 0, "").filter(|_| terminates).and_then(|it| it.try_into().ok()),
        );
    }),
];

pub fn save_before_termination() {
    termination::call_before(|ended_by| {
        ending::hurry();
        contain(|| {
            let Some(saver) = saver() else { return };
            let stopped = stop_python_code(match ended_by {
                EndedBy::Termination => KEEP_GIL_AFTER_SAVE,
                EndedBy::ConsoleEvent => Duration::ZERO,
            });
            saver.run(Results::conclude);
            drop(stopped);
            if ended_by == EndedBy::ConsoleEvent {
                // An exit function may need the GIL, so the helper must not be killed while it has that.
                background().switcher.wait();
            }
        });
    });
}

/// The program is as good as dead, so it must not go on while the save is made. A helper takes the GIL, and keeps it until
/// `linger` after the result is dropped.
fn stop_python_code(linger: Duration) -> mpsc::Sender<()> {
    let (saving, saved) = mpsc::channel();
    let keep_gil = move |_: Python<'_>| {
        let _ = saved.recv();
        std::thread::sleep(linger);
    };
    let switcher = &background().switcher;
    switcher.wait(); // A budget may be using the helper to begin or end a burst.
    switcher.start(&background().helpers, || _ = switcher.in_python(keep_gil));
    saving
}

fn announce(call: &Call<'_>, pid: Option<u32>) {
    match pid {
        // The GIL is kept, so that no more of the program's Python code runs.
        Some(own) if own == std::process::id() => _ = termination::announce(own, TIMEOUT),
        Some(other) => _ = call.py.detach(|| termination::announce(other, TIMEOUT)),
        None => {}
    }
}
