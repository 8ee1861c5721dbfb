//! What Linux's scheduler says of one of this process's threads. Elsewhere there is no answer.

use std::io::Read;

use crate::file::{File, Mode};

/// How often the thread has blocked. A thread has a quicker way to ask that of itself.
pub fn blockings(thread: u32) -> Option<u64> {
    cfg!(target_os = "linux").then_some(())?;
    // procfs refuses a thread's name that the kernel has cut in mid-character.
    let status = crate::file::read(format!("/proc/self/task/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"))?.trim().parse().ok()
}

/// The nanoseconds that the thread has spent ready to run. `None` stands for the calling thread.
pub fn run_delay(thread: Option<u32>) -> Option<u64> {
    cfg!(target_os = "linux").then_some(())?;
    let folder = thread.map_or("thread-self".into(), |thread| format!("self/task/{thread}"));
    let file = File::open(format!("/proc/{folder}/schedstat").as_ref(), Mode::Read).ok()?;
    // The hook asks this, so it makes one read, where procfs would make two and allocate.
    let mut bytes = [0; 96];
    let length = (&file).read(&mut bytes).ok()?;
    str::from_utf8(&bytes[..length]).ok()?.split(' ').nth(1)?.parse().ok()
}
