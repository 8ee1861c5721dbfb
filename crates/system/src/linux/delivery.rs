//! Follows a signal that this process sends to itself, as far as the thread that takes it.

use std::ffi::c_int;
use std::time::Duration;

use super::process::{Process, Status};
use crate::threads;

const POLL_INTERVAL: Duration = Duration::from_micros(100);
const MAX_POLLS: u32 = 10_000;
/// The mask of a thread that is in our handler: all that the kernel lets anyone block.
const IN_OUR_HANDLER: u64 = !(bit(libc::SIGKILL) | bit(libc::SIGSTOP));

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The threads that the kernel may give a signal to, other than the calling one.
pub struct Receivers {
    process: Process,
    threads: Vec<u32>,
    signal: c_int,
}

fn mask(status: &Status, name: &str) -> u64 {
    status.field(name).and_then(|it| u64::from_str_radix(it, 16).ok()).unwrap_or(0)
}

impl Receivers {
    /// For a signal to the whole process, which the kernel offers to the first thread first. Call it
    /// before the signal is sent.
    pub fn in_process(signal: c_int) -> Option<Self> {
        let process = Process::own().ok()?;
        let threads = match mask(&process.status()?, "SigBlk") & bit(signal) {
            0 => vec![process.pid()],
            _ => process.thread_ids().into_iter().collect(),
        };
        Some(Self::among(process, threads, signal))
    }

    /// # Safety
    /// The ident must be that of a thread which has not been joined, as for `pthread_kill`.
    pub unsafe fn thread(ident: u64, signal: c_int) -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the caller's promise, and the place for the answer is valid.
        if unsafe { libc::pthread_getcpuclockid(ident, &mut clock) } != 0 {
            return None;
        }
        // The kernel's id for a thread's clock has the thread's id, inverted, above three bits.
        Some(Self::among(Process::own().ok()?, vec![!(clock >> 3) as u32], signal))
    }

    fn among(process: Process, mut threads: Vec<u32>, signal: c_int) -> Self {
        // The kernel's workers for io_uring always have the mask that our handler has.
        let blocks_all = |status: Status| mask(&status, "SigBlk") == IN_OUR_HANDLER;
        threads.retain(|&it| {
            it != threads::id() && !process.thread_status(it).is_some_and(blocks_all)
        });
        Self { process, threads, signal }
    }

    /// Waits while the signal is on its way to our handler, which then stops the caller. Does not wait for a
    /// signal that is blocked, or that a `sigwait` has taken.
    pub fn wait(&self) {
        let is_about_to_handle = |status: Status| {
            let (blocked, signal) = (mask(&status, "SigBlk"), bit(self.signal));
            let is_pending = (mask(&status, "SigPnd") | mask(&status, "ShdPnd")) & signal != 0;
            // The kernel takes a signal off the queue a moment before it enters the handler.
            let is_running = status.field("State").is_some_and(|it| it.starts_with('R'));
            blocked == IN_OUR_HANDLER || blocked & signal == 0 && (is_pending || is_running)
        };
        for _ in 0..MAX_POLLS {
            let mut statuses = self.threads.iter().filter_map(|&it| self.process.thread_status(it));
            if !statuses.any(is_about_to_handle) {
                return;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
