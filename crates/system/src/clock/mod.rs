//! Wall and CPU time for every event, without a system call for each.

mod cpu;
mod estimate;
mod instant;
mod stamp;
mod thread;
mod wall;

pub use cpu::{CpuClock, PROCESS_CPU_TICK_NS, count_blockings, count_preemptions, process_cpu};
pub use estimate::{SHORT_GAP_NS, Wait};
pub use instant::{Instant, monotonic, since_epoch};
pub use stamp::{PackedStamp, Stamp};
pub use thread::{Clocks, SystemClocks, ThreadClock};
pub use wall::WallClock;
#[cfg(windows)]
pub(crate) use wall::cycle_scale;
