//! What has gone wrong with recording. Each becomes a warning once, and a gap in every profile.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use yrs_model::Gaps;

#[derive(Clone, Copy)]
pub enum Problem {
    HookDisplaced,
    LinesBlocked,
    InternalError,
    ThreadStuck,
    MemoryTight,
    MemoryOut,
    HookRefused,
    CodeFolded,
}

/// In the order of [`Problem`]. Each starts with the name that docs/messages.md gives it.
const WARNINGS: [&str; 8] = [
    "[hook-displaced] another tool replaced the profiler's hook for a time, so calls are missing from this profile",
    "[lines-blocked] a debugger or coverage tool holds the trace function, so lines are missing",
    "[internal-error] the profiler failed while handling an event, so its figures may be wrong; please report this",
    "[thread-stuck] a thread was held up in the middle of an event, so its work is missing",
    "[memory-tight] memory ran short, so some call paths are folded; totals and edges are still exact",
    "[memory-out] memory ran out, so recording paused: calls are missing, and open ones were cut short",
    "[hook-refused] this process has switched profilers on and off as often as Python allows, so calls are missing",
    "[code-folded] so much code was generated and freed that later functions share rows, in the file <generated>",
];

#[derive(Default)]
pub struct Problems {
    noted: AtomicU8,
    reported: AtomicU8,
}

fn warnings(bits: u8) -> impl Iterator<Item = &'static str> {
    (0..WARNINGS.len()).filter(move |bit| bits >> bit & 1 != 0).map(|bit| WARNINGS[bit])
}

impl Problems {
    pub fn note(&self, problem: Problem) {
        self.noted.fetch_or(1 << problem as u8, Relaxed);
    }

    pub fn gaps(&self) -> Gaps {
        let mut gaps = Gaps::default();
        for warning in warnings(self.noted.load(Relaxed)) {
            gaps.note(warning);
        }
        gaps
    }

    pub fn take_unreported(&self) -> impl Iterator<Item = &'static str> {
        let noted = self.noted.load(Relaxed);
        warnings(noted & !self.reported.fetch_or(noted, Relaxed))
    }
}
