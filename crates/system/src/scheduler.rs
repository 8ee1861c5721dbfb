//! What Linux's scheduler says of one of this process's threads. Elsewhere there is no answer.

use std::io::Read;

use crate::file::{File, Mode};

fn read<const LENGTH: usize>(path: &str, parse: impl FnOnce(&str) -> Option<&str>) -> Option<u64> {
    let mut bytes = [0; LENGTH];
    let length = (&File::open(path.as_ref(), Mode::Read).ok()?).read(&mut bytes).ok()?;
    parse(&String::from_utf8_lossy(&bytes[..length]))?.trim().parse().ok()
}

/// How often it has blocked. A thread has a quicker way to ask that of itself.
pub fn blockings(thread: u32) -> Option<u64> {
    read::<8192>(&format!("/proc/self/task/{thread}/status"), |text| {
        text.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
    })
}

/// The nanoseconds that it has spent ready to run. With `None`, the calling thread.
pub fn run_delay(thread: Option<u32>) -> Option<u64> {
    let folder = thread.map_or("thread-self".into(), |thread| format!("self/task/{thread}"));
    read::<96>(&format!("/proc/{folder}/schedstat"), |text| text.split(' ').nth(1))
}
