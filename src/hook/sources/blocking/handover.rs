//! A thread that lets go of the GIL often loses its processor to the one that it wakes, before it can
//! begin to wait for its next turn. That time is part of the wait.

use std::cell::Cell;

use yrs_system::clock::{CpuClock, count_blockings, monotonic};

/// Waking a thread and coming back for the GIL takes less CPU time than this.
const MOST_CPU_NS: u64 = 100_000;

#[derive(Clone, Copy)]
struct Handover {
    wall: u64,
    cpu: u64,
    blockings: Option<u64>,
}

thread_local!(static LATEST: Cell<Option<Handover>> = const { Cell::new(None) });

fn now() -> Option<Handover> {
    let cpu = CpuClock::for_this_thread().now()?;
    Some(Handover { wall: monotonic(), cpu, blockings: count_blockings() })
}

/// The calling thread is letting go for another.
pub fn note() {
    LATEST.set(now());
}

/// When it did so, if it has been off the CPU since without blocking, and has done nothing else.
pub fn take() -> Option<u64> {
    let then = LATEST.take().filter(|then| monotonic() - then.wall > MOST_CPU_NS)?;
    let now = now()?;
    (now.cpu.wrapping_sub(then.cpu) < MOST_CPU_NS && now.blockings == then.blockings)
        .then_some(then.wall)
}
